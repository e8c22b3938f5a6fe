"""Short scripts of standard tools that do the commands' jobs: python command_peers.py NAME ARGUMENT...

Each does less than the command: it tests no peak against noise, and measures no spectrum. One that does only a part
of its work prints the seconds that the rest would take.
"""

import sys
import time

TIMED_STEPS = 150  # of each model


def curve(log, x, y):
    import pandas as pd
    from matplotlib.figure import Figure
    from scipy.ndimage import uniform_filter1d
    from scipy.signal import find_peaks

    table = pd.read_csv(log)
    width = 1 + len(table) // 50
    smooth = uniform_filter1d(table[y].to_numpy(), width)
    peaks = find_peaks(smooth, distance=width, prominence=0.05 * smooth.min())[0]
    ax = Figure(figsize=(5.5, 3.4), layout="constrained").subplots()
    ax.plot(table[x], table[y], table[x][peaks], smooth[peaks], "o", linewidth=0.6)
    ax.set(xlabel=x, ylabel=y)
    ax.figure.savefig("curve.png", dpi=200)


def report(results):
    """Five figures of a run's table, each as PNG and as PDF with TrueType fonts, and the table as a page."""
    import matplotlib as mpl
    import pandas as pd
    from matplotlib.figure import Figure

    mpl.rcParams["pdf.fonttype"] = 42
    positions = pd.read_csv(results).select_dtypes("number").groupby("position")
    mean, low, high = positions.mean(), positions.min(), positions.max()
    for column in ("test_loss", "test_error", "rank", "lambda_r", "lambda_max"):
        ax = Figure(figsize=(5.5, 3.4), layout="constrained").subplots()
        ax.plot(mean[column], "o-", label=column)
        ax.fill_between(mean.index, low[column], high[column], alpha=0.2)
        ax.set(xlabel="width", ylabel=column, xscale="log")
        ax.legend()
        for suffix in ("png", "pdf"):
            ax.figure.savefig(f"{column}.{suffix}", dpi=200)
    mean.to_html("report.html")


def sweep(data, widths, rows, epochs):
    """scikit-learn's MLP at each width, on 5 draws of the rows and on all cores, in batches of 100."""
    import os
    import warnings

    import numpy as np
    import pandas as pd
    from matplotlib.figure import Figure
    from sklearn.datasets import load_digits
    from sklearn.model_selection import ShuffleSplit, validation_curve
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.preprocessing import scale

    if data == "digits":
        (X, y), kind, scoring = load_digits(return_X_y=True), MLPClassifier, "neg_log_loss"
    else:
        X, kind, scoring = pd.read_csv(data), MLPRegressor, "neg_mean_squared_error"
        y = scale(X.pop("y")).astype(np.float32)
    X, widths, rows, epochs = scale(X).astype(np.float32), list(map(int, widths.split(","))), int(rows), int(epochs)
    splits = ShuffleSplit(5, train_size=rows, test_size=min(len(X) // 5, 2000), random_state=0)
    os.environ["PYTHONWARNINGS"] = "ignore"
    warnings.simplefilter("ignore")  # that training has not converged

    def trained_for(epochs):
        model = kind(solver="sgd", alpha=0, batch_size=100, momentum=0, max_iter=epochs, n_iter_no_change=epochs)
        start, grid = time.perf_counter(), {"param_name": "hidden_layer_sizes", "param_range": widths}
        scores = validation_curve(model, X, y, **grid, cv=splits, scoring=scoring, n_jobs=-1)[1]
        return time.perf_counter() - start, scores

    part = TIMED_STEPS // -(-rows // 100)
    trained_for(1)  # starts the processes
    (short, _), (long, scores) = trained_for(1), trained_for(1 + part)
    ax = Figure().subplots()
    ax.plot(widths, -scores.mean(axis=1))
    ax.figure.savefig("sweep.png", dpi=200)
    print((long - short) * (epochs - 1) / part - long - short)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
