#include "graph.h"

#include <slimarray/add.h>

#include <cstdlib>

void Graph::add(long term) {
  terms_.push_back(term);
  if (std::getenv("LAZY_EARLY_SYNC")) {
    value();
  }
}

int Graph::value() {
  long sum = 0;
  for (long term : terms_) sum += term;
  terms_.clear();
  return value_ = slimarray::add(value_, sum);
}

int Graph::pending() const { return terms_.size(); }
