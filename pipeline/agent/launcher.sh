# CCACHE_PREFIX: takes over ccache's command where watch_build.c has not, as with musl or in a shell.
PIPELINE_LAUNCHER_PYTHON=$(command -v "${PYTHON_FOR_BUILD:-python}") || exec "$@"
export PIPELINE_LAUNCHER="${0%/*}/launch.py" PIPELINE_LAUNCHER_PYTHON
[ ! -x "$PIPELINE_COMPILER_TOOLS/look_up" ] || exec "$PIPELINE_COMPILER_TOOLS/look_up" "$1" "$@"
exec "$PIPELINE_LAUNCHER_PYTHON" -I -S "$PIPELINE_LAUNCHER" - "$1" "$@"
