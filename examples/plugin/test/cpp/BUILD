cc_test(
    name = "graph_test",
    srcs = ["graph_test.cc"],
    linkopts = [
        "-lgtest_main",
        "-lgtest",
    ],
    deps = ["//csrc:graph"],
)
