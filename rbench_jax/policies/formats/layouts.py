"""Where each library keeps its actor and its normaliser. A new library is a new row."""

from rbench_jax.policies.formats import library_configs
from rbench_jax.policies.formats.layout import Layout
from rbench_jax.policies.formats.stored_statistics import (
    HOME_MADE,
    Form,
    empirical,
    moments,
    running_scaler,
    z_filter,
)

#: Alone or first in a tuple, and perhaps inside `DataParallel`.
_CLEANRL_ACTOR = r"(0\.)?(module\.)?"
_CLEANRL = Layout(
    "CleanRL",
    _CLEANRL_ACTOR,
    marks=(f"{_CLEANRL_ACTOR}action_scale",),
    usual_activation="relu",
    squash="tanh",
)
_ATLA = Layout(
    "ATLA",
    r"policy_model\.",
    usual_activation="tanh",
    squash="none",
    clipped=False,
    statistics=(Form(r"envs\.0\.state_filter\.", r"rs\._M", z_filter),),
)
_SPINNING_UP = Layout("Spinning Up", r"pi\.", squash="tanh")
_TIANSHOU = Layout(
    "Tianshou",
    r"(model\.)?(policy\.)?(actor\.)?",
    unused=r"_actor_critic\..*",
    scale="box",
    statistics=HOME_MADE,
)
_SKRL = Layout(
    "skrl",
    r"(policy\.)?",
    statistics=(
        Form(r"observation_preprocessor\.", "running_mean", running_scaler),
        Form(
            r"state_preprocessor\.",
            "running_mean",
            running_scaler,
            "`state_preprocessor` is applied to the observation, as in skrl 1. "
            "If only the critic had it, as skrl 2 allows, pass --normalizer none",
        ),
    ),
)
#: What rsl_rl's runner adds. Its other names are common in home-made dicts too.
_RUNNER = ("iter", r"infos(\..*)?")
_RSL_RL = Layout(
    "rsl_rl",
    r"(actor|student)_state_dict\.",
    ("mlp.#",),
    marks=_RUNNER,
    statistics=(Form(r"(actor|student)_state_dict\.obs_normalizer\.", "_mean", empirical),),
    advice="rsl_rl's default activation is elu",
)
_BRAX = Layout(
    "Brax",
    r"1\.params\.",
    marks=(r"0\.summed_variance(\.state)?",),
    statistics=(
        Form(
            r"0\.",
            r"mean(\.state)?",
            library_configs.brax_statistics,
            "Brax saves statistics even when it does not apply them. "
            "If `normalize_observations` was off, pass --normalizer none",
        ),
    ),
    advice="Brax's default activation is silu for PPO, and relu for SAC",
    configured=library_configs.brax,
)
_D3RLPY = Layout(
    "d3rlpy",
    r"(torch\.)?(policy|imitator)\.",
    squash="tanh",
    scale=1.0,
    configured=library_configs.d3rlpy,
)
_CORL = Layout(
    "CORL",
    r"actor\.",
    statistics=HOME_MADE,
    due="CORL standardises observations by its data set, and does not save the statistics",
    advice="CORL's actors have relu",
)

#: The first that matches is used.
LAYOUTS = (
    _CLEANRL._replace(algorithm="TD3 or DDPG", layers=("fc#", "fc_mu")),
    _CLEANRL._replace(algorithm="SAC", layers=("fc#", "fc_mean")),
    Layout(
        "CleanRL",
        _CLEANRL_ACTOR,
        ("actor_mean.#",),
        algorithm="PPO",
        usual_activation="tanh",
        usual_squash="none",
        scale=1.0,
        due="CleanRL's PPO trains on normalised observations, and does not save the statistics",
    ),
    # Its recurrent actor also holds the layers of the feed-forward one.
    _ATLA._replace(
        algorithm="LSTM",
        layers=("output_layer",),
        lstm="lstm",
        embedding="embedding_layer",
        unused=r"(affine_layers|final_mean|final_value)\..*",
    ),
    _ATLA._replace(layers=("affine_layers.#", "final_mean"), unused=r"final_value\..*"),
    _SPINNING_UP._replace(algorithm="SAC", layers=("net.#", "mu_layer")),
    _SPINNING_UP._replace(algorithm="DDPG or TD3", layers=("pi.#",)),
    _SPINNING_UP._replace(algorithm="PPO", layers=("mu_net.#",), squash="none", clipped=False),
    Layout(
        "pytorch-a2c-ppo-acktr",
        r"0\.",
        ("base.actor.#", "dist.fc_mean"),
        squash="none",
        clipped=False,
        statistics=(Form(r"1\.", "mean", moments),),
    ),
    _D3RLPY._replace(layers=("_encoder._layers.#", "_mu")),
    _D3RLPY._replace(layers=("_encoder._layers.#", "_fc")),
    _TIANSHOU._replace(
        layers=("preprocess.model.model.#", "mu.model.#"),
        advice="Tianshou squashes in SAC, and wherever the actor is not `unbounded`",
    ),
    _TIANSHOU._replace(layers=("preprocess.model.model.#", "last.model.#"), squash="tanh"),
    _SKRL._replace(layers=("net_container.#", "policy_layer")),
    _SKRL._replace(layers=("net_container.#",)),
    _SKRL._replace(
        actor=r"policy\.", marks=(r"(observation|state)_preprocessor\.running_variance",)
    ),
    _RSL_RL._replace(marks=(*_RUNNER, r"\w+\.distribution\.range_scale"), squash="tanh"),
    _RSL_RL._replace(marks=(*_RUNNER, r"\w+\.(distribution\.)?(log_)?std(_param)?"), squash="none"),
    _RSL_RL._replace(
        advice="rsl_rl's default activation is elu, and its Gaussian is not squashed. "
        "A Beta policy cannot be read from this file: export it to ONNX"
    ),
    _RSL_RL._replace(
        actor=r"model_state_dict\.",
        layers=("actor.#",),
        squash="none",
        statistics=(
            Form(r"model_state_dict\.actor_obs_normalizer\.", "_mean", empirical),
            Form(r"obs_norm_state_dict\.", "_mean", empirical),
        ),
    ),
    _BRAX._replace(layers=("hidden_#",), squash="tanh"),
    _BRAX._replace(layers=("MLP_0.hidden_#", "Dense_0"), unused=r"Dense_1\..*", squash="none"),
    _CORL._replace(marks=(r"total_it",)),
    _CORL._replace(layers=("_mlp.#",), marks=(r"actor\._log_std",)),
)
