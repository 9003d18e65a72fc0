"""Which of other libraries' calls are pure, in the form that `foreign.Library` describes."""

import sys
from typing import Any

# For pandas and xarray.
LABELLED = """
    *Dtype *Index *Offset *_range Categorical DataArray DataFrame Dataset Grouper Interval NAType
    NaTType NamedAgg Period Series Timedelta Timestamp _IndexSlice abs add add_* agg aggregate align
    all any append apply argmax argmin argsort array as_unit asfreq asof assign astype at_time
    autocorr between between_time bfill ceil clip combine combine_first compare concat contains
    convert_dtypes copy corr corrwith count cov crosstab cum* cut day_name delete describe diff
    difference div divide divmod dot drop drop_duplicates droplevel dropna duplicated endswith eq
    equals ewm expanding explode factorize ffill fillna filter first first_valid_index floor
    floordiv from_arrays from_breaks from_codes from_dict from_dummies from_frame from_product
    from_records from_tuples fromisoformat fromtimestamp ge get get_dummies get_group get_indexer
    get_level_values get_loc groupby gt head idxmax idxmin infer_freq infer_objects insert interp
    interpolate intersection is_* isel isin isna isnull isocalendar isoformat isoweekday item items
    iterrows itertuples join keys kurt kurtosis last last_valid_index le len lower lt map mask max
    mean median melt merge merge_* min mod mode month_name mul multiply ne ngroup nlargest normalize
    notna notnull nsmallest nth nunique ohlc pct_change pipe pivot pivot_table pop pow prod product
    qcut quantile query radd rank ravel rdiv reindex reindex_like rename rename_axis repeat replace
    resample reset_index rmul rolling round rpow rsub rtruediv sample searchsorted sel select_dtypes
    sem set_axis set_index shift size skew sort_index sort_values split squeeze stack startswith std
    strftime strip sub subtract sum swaplevel tail take timestamp to_datetime* to_dict to_frame
    to_list to_numeric to_numpy to_period to_py* to_records to_series to_timedelta* to_timestamp
    tolist toordinal total_seconds transform transpose truediv truncate tz_convert tz_localize union
    unique unstack update upper value_counts var view weekday where xs
"""

TORCH = {
    "torch.autograd": "enable_grad grad inference_mode no_grad",
    "torch.distributions": "* -*.rsample -*.sample -*.sample_n -*.set_default_validate_args",
    "torch.nn.modules": """
        Module ModuleDict* ModuleList* ParameterDict* ParameterList* Sequential* buffers children
        get_parameter get_submodule modules named_* parameters state_dict
    """,
    "torch.nn.modules.activation": "* -MultiheadAttention* -RReLU*",
    "torch.nn.parameter": "Parameter",
    "torch.signal": "*",
}
_TENSOR_MODULES = ("torch", "torch._tensor", "torch.functional", "torch.nn.functional")
# Those that are no operators.
_TENSOR_NAMES = """
    Size as_tensor asarray backward bfloat16 bool broadcast_shapes byte cdist char cpu cross_entropy
    device dim double dtype element_size finfo float from_dlpack from_numpy frombuffer half iinfo
    int interpolate is_tensor layout long memory_format ndimension nelement new_tensor normalize
    numel numpy short softmin softsign tensor tolist type unique unravel_index
"""


def is_pure_in_torch(module: str, qualified: str) -> bool:
    """PyTorch itself marks the operators that draw random numbers."""
    torch: Any = sys.modules["torch"]
    name = qualified.rpartition(".")[2]
    if module not in _TENSOR_MODULES and not module.startswith("torch._C"):
        return False
    if name in _TENSOR_NAMES.split() or qualified.startswith("Size.") or name.endswith("Tensor"):
        return True
    if name.startswith(("_", "fractional", "from_file")):
        return False
    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, x) for x in getattr(packet, "overloads", tuple)()]
    operators = [x for x in overloads if torch._C._dispatch_has_kernel(x.name())]
    return bool(operators) and all(
        torch.Tag.nondeterministic_seeded not in x.tags for x in operators
    )
