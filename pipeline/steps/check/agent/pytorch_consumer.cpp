// Uses the full C++ API, with calls whose symbols hold std::string, so that the wrong ABI cannot link.
#include <torch/torch.h>

#include <iostream>
#include <string>

int main() {
  const torch::Device device(std::string("cpu"));
  const auto input = torch::full({2, 3}, 2.0, torch::TensorOptions(device).requires_grad(true));
  (input * input).sum().backward();
  const float total = input.grad().sum().item<float>();
  std::cout << "the gradient of a " << input.toString() << " sums to " << total << "\n";
  return total == 24.0f ? 0 : 1;
}
