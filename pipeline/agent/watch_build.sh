# watch_build.sh LIBRARY COMMAND...: runs the command so that launcher.py sees its compiles.
# LIBRARY is built from watch_build.c if it is not there. Without glibc or a C compiler, nothing is watched.
# In a cross build, `cc` and `python` are the target's, and the compilers are programs of this machine.
library=$1 && shift
if [ ! -e "$library" ] && getconf GNU_LIBC_VERSION >/dev/null 2>&1; then
  CCACHE_DISABLE=1 CCACHE_PREFIX= ${CC_FOR_BUILD:-cc} -shared -fPIC -nostdlib -ffreestanding -fno-stack-protector \
    -o "$library.new" "${0%.sh}.c" 2>/dev/null && mv "$library.new" "$library"
fi
if [ -e "$library" ] && PIPELINE_LAUNCHER_PYTHON=$(command -v "${PYTHON_FOR_BUILD:-python}"); then
  export LD_AUDIT="$library" PIPELINE_LAUNCHER="${0%/*}/launch.py" PIPELINE_LAUNCHER_PYTHON
fi
exec "$@"
