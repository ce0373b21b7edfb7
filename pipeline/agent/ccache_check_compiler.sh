# CCACHE_COMPILERCHECK: ccache hashes what this prints, and caches nothing when it fails.
# ccache does not run ccache_preprocess.py on assembly or preprocessed text, so nothing would notice an `.include` there.
# Only the command line of ccache, the parent process, tells what is being compiled.
if grep -qszE '\.(s|i|ii)$|^(-x)?assembler$' "/proc/$PPID/cmdline"; then
  exit 1
fi
exec cat "$1"
