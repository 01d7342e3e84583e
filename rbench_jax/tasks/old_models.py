"""What to do with a model file that only an old MuJoCo reads."""

_GLOBAL_COORDINATES = (
    'it has coordinate="global", which MuJoCo dropped after 2.3.3. Removing that would misplace '
    "its parts, so convert it. In a separate environment with Python 3.11 or older, run "
    "`pip install mujoco==2.3.3 'numpy<2'` and then `python -c \"import mujoco; "
    "mujoco.mj_saveLastXML('new.xml', mujoco.MjModel.from_xml_path('old.xml'))\"`. "
    "For Gym's own Hopper or Walker2d, leave out xml_file and name the version, as in Hopper-v3"
)


def with_remedy(problem: str) -> str:
    """MuJoCo's reason for refusing a model, or ours where there is a known way out."""
    return _GLOBAL_COORDINATES if "global coordinates no longer supported" in problem else problem
