#include "csrc/graph.h"

#include <gtest/gtest.h>

#include <cstdlib>

TEST(Graph, StartsAtZero) { EXPECT_EQ(Graph().value(), 0); }

TEST(Graph, Adds) {
  Graph graph;
  graph.add(2);
  graph.add(3);
  EXPECT_EQ(graph.value(), 5);
}

TEST(Graph, Saturates) {
  Graph graph;
  graph.add(1000);
  EXPECT_EQ(graph.value(), 127);
}

TEST(Sync, WaitsUnlessEarly) {
  Graph graph;
  graph.add(1);
  EXPECT_EQ(graph.pending(), std::getenv("LAZY_EARLY_SYNC") ? 0 : 1);
}
