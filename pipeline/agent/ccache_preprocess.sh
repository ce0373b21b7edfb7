# ccache takes each word of CCACHE_PREFIX_CPP for a program, so Python's flags cannot stand there.
exec python -I -S "${0%.sh}.py" "$@"
