#pragma once
#include <vector>

// A sum whose terms wait until its value is needed, or only until the next call under LAZY_EARLY_SYNC.
class Graph {
 public:
  void add(long term);
  int value();
  int pending() const;

 private:
  std::vector<long> terms_;
  int value_ = 0;
};
