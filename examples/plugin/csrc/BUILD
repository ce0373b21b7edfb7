cc_library(
    name = "graph",
    srcs = ["graph.cc"],
    hdrs = ["graph.h"],
    visibility = ["//visibility:public"],
    deps = [
        "@saturate//:headers",
        "@slimarray//:headers",
    ],
)
