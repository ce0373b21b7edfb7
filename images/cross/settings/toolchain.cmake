set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CROSSCOMPILING_EMULATOR /opt/pipeline/cross/emulate)
# The base's own headers and libraries are for x86-64.
set(CMAKE_SYSTEM_IGNORE_PATH /usr/include /usr/local/include /lib /lib64 /usr/lib /usr/lib64 /usr/local/lib)
