"""The command from start to exit, imports and reports included. Compiled code is already cached."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import doubledescent
from benchmarks.job import Job


def scratch_folder():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    return folder


def python(*arguments, prepare=None):
    folder = scratch_folder()
    if prepare:
        prepare(folder)
    # An installed package has its bytecode, which a checkout gets on first use.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    call = partial(subprocess.run, cwd=folder, env=environment, check=True, capture_output=True)
    call([sys.executable, "-m", "compileall", "-q", Path(doubledescent.__file__).parent])
    return partial(call, [sys.executable, *arguments])


def command(line, prepare=None):
    return partial(python, "-m", "doubledescent", *line.split(), prepare=prepare)


def script(line, prepare=None):
    """One of command_peers.py."""

    def contender():
        run = python(Path(__file__).with_name("command_peers.py"), *line.split(), prepare=prepare)

        def call():
            start = time.perf_counter()
            left_undone = float(run().stdout or 0)
            return time.perf_counter() - start + left_undone

        return call

    return contender


def compile_trainer(_=None, **options):
    doubledescent.sweep("digits", values=[1], seeds=1, training=doubledescent.Training(1), progress=False, **options)


def table_and_trainer(folder, **size):
    write_table(folder, **size)
    compile_trainer(task="regression")


def finish_sweep(folder):
    command(SHORT_SWEEP.replace("--out run", f"--out {folder / 'run'}"))()()


def write_table(folder, rows=100_000, columns=100, **dialect):
    import numpy as np
    import pandas as pd

    generator = np.random.default_rng(0)
    X = generator.normal(size=(rows, columns)).round(4)
    table = pd.DataFrame(X).add_prefix("x")
    table["y"] = (X[:, 0] + np.abs(X[:, 1]) + generator.normal(size=rows)).round(4)
    table.to_csv(folder / "table.csv", index=False, **dialect)


def write_log(folder, steps=100_000):
    import numpy as np
    import pandas as pd

    step = np.arange(steps)
    loss = np.interp(step, np.multiply(steps, [0, 0.1, 0.3, 1]), [2, 0.8, 1.1, 0.6])
    noise = 0.05 * np.random.default_rng(0).normal(size=steps)
    pd.DataFrame({"step": step, "val_loss": loss + noise}).to_csv(folder / "log.csv", index=False)


def write_model(folder):
    import numpy as np
    import torch
    from sklearn.datasets import load_digits

    from benchmarks.training_peers import build_mlp

    X, y = (part[:300] for part in load_digits(return_X_y=True))
    np.savez(folder / "rows.npz", X=X / 16, y=y)
    layers = "nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)"
    (folder / "net.py").write_text(f"from torch import nn\n\ndef build():\n    return nn.Sequential({layers})\n")
    torch.manual_seed(0)
    model = build_mlp(32, inputs=64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(500):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(torch.tensor(X / 16).float()), torch.tensor(y)).backward()
        optimizer.step()
    torch.save(model.state_dict(), folder / "weights.pt")


def write_json_log(folder):
    import pandas as pd

    write_log(folder)
    pd.read_csv(folder / "log.csv").eval("loss = val_loss / 2").to_json(
        folder / "log.jsonl", orient="records", lines=True
    )


def reading(name, description, write, file="table.csv", **options):
    """Ours is given the path alone, and pandas is told how the file is written."""

    def contender(ours):
        import pandas as pd

        from doubledescent.data.tables import read_table

        folder = scratch_folder()
        write(folder)
        return partial(read_table if ours else partial(getattr(pd, reader), **options), folder / file)

    reader = "read_csv" if file.endswith(".csv") else "read_json"
    return Job(name, description, partial(contender, True), {f"pandas.{reader}": partial(contender, False)}, repeats=3)


def curve_job(name, steps):
    log = partial(write_log, steps=steps)
    return Job(
        name,
        f"`curve` on a log of {steps:,} steps",
        command("curve log.csv --x step --y val_loss", log),
        {"pandas, scipy.signal and Matplotlib": script("curve log.csv step val_loss", log)},
        repeats=2,
    )


DEMO = "sweep digits --label-noise 0.2"
SHORT_SWEEP = "sweep digits --train-size 100 --epochs 300 --out run"
# The peers get the widths, rows and epochs that the command chooses.
SCRIPT = "validation_curve of scikit-learn's MLP"
SMALL_TABLE = {"rows": 250, "columns": 8}
GERMAN = {"sep": ";", "decimal": ","}
JOBS = [
    Job("command-import", "`import doubledescent`", partial(python, "-c", "import doubledescent"), {}, repeats=5),
    Job("command-help", "`doubledescent --help`", command("--help"), {}, repeats=5),
    Job(
        "command-sweep",
        f"`{DEMO}`",
        command(DEMO, compile_trainer),
        {SCRIPT: script("sweep digits 1,2,3,4,5,6,8,12,22,40,73,133 300 3000")},
    ),
    Job("command-fix", f"`{DEMO} --fix`", command(f"{DEMO} --fix", compile_trainer), {}),
    Job(
        "command-small-table",
        "`sweep` of a CSV of 250 rows by 8 columns, with default options",
        command("sweep table.csv --target y", partial(table_and_trainer, **SMALL_TABLE)),
        {
            SCRIPT: script(
                "sweep table.csv 1,2,4,7,11,14,18,20,22,24,28,33,44,67,131,258,508,1000 200 4500",
                partial(write_table, **SMALL_TABLE),
            )
        },
    ),
    Job(
        "command-large-table",
        "`sweep` of a CSV of 100,000 rows by 100 columns, with default options",
        command("sweep table.csv --target y", table_and_trainer),
        {SCRIPT: script("sweep table.csv 1,2,4,7,10,13,16,18,20,22,25,30,40,59,76,97,124,158 2000 1500", write_table)},
    ),
    Job("command-resume", "A finished `sweep` with spectra, run again", command(SHORT_SWEEP, finish_sweep), {}),
    Job(
        "command-report",
        "`report` of that run: five figures as PNG and PDF, and the page",
        command("report run", finish_sweep),
        {"pandas and Matplotlib": script("report run/results.csv", finish_sweep)},
    ),
    curve_job("command-curve-small", 200),
    curve_job("command-curve", 100_000),
    Job(
        "command-diagnose",
        "`diagnose` of a torch MLP 64→32→10 on 300 rows",
        command("diagnose net:build rows.npz --weights weights.pt", write_model),
        {},
    ),
    Job(
        "command-reproduce",
        "`reproduce figure-1a --quick`",
        command("reproduce figure-1a --quick", compile_trainer),
        {},
    ),
    reading("read-table-small", "Reading the CSV of 250 rows", partial(write_table, **SMALL_TABLE)),
    reading("read-table", "Reading the CSV of 100,000 rows", write_table),
    reading(
        "read-table-commas",
        "Reading 50,000 rows by 20 columns, with semicolons and decimal commas",
        partial(write_table, rows=50_000, columns=20, **GERMAN),
        **GERMAN,
    ),
    reading("read-log", "Reading a JSON Lines log of 100,000 steps", write_json_log, "log.jsonl", lines=True),
]
