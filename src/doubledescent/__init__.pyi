from . import theory as theory
from .api.curvatures import curvature as curvature
from .api.curves import curve as curve
from .api.diagnosing import diagnose as diagnose
from .api.forecasting import forecast as forecast
from .api.row_analysis import influence as influence
from .api.row_analysis import leave_one_out as leave_one_out
from .api.row_analysis import population_risk as population_risk
from .api.run import Run as Run
from .api.run import load as load
from .api.step_sizes import layer_step_sizes as layer_step_sizes
from .api.sweeping import sweep as sweep
from .errors import InputError as InputError
from .models.linear.family import LinearFamily as LinearFamily
from .models.mlp.family import MLP as MLP
from .models.torch.cnn import CNN as CNN
from .remedies.early_stopping import EarlyStopping as EarlyStopping
from .remedies.optimal_ridge import OptimalRidge as OptimalRidge
from .remedies.optimal_ridge import OptimalRidgeClassifier as OptimalRidgeClassifier
from .remedies.penalty_path import ridge_path as ridge_path
from .remedies.random_features import RandomReLUFeatures as RandomReLUFeatures
from .training import Training as Training
from .verdict import find_peaks as find_peaks

__version__: str
