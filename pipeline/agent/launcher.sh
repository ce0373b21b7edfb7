# CCACHE_PREFIX: hands ccache's command to launcher.py where watch_build.c has not, as with musl or in a shell.
command -v python >/dev/null || exec "$@"
exec python -I -S "${0%/*}/launch.py" "$1" "$@"
