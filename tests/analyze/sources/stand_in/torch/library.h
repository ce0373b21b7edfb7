// A stand-in for PyTorch that compiles in a fraction of a second. It has the entry points that the analyser looks
// for, and nothing behind them. The slow tests use the real headers.
#pragma once
#include <string>

namespace at {
struct Tensor;
#define OPERATOR(name)                           \
  namespace _ops {                               \
  struct name { static Tensor call(const Tensor&); }; \
  }
OPERATOR(sin) OPERATOR(cos) OPERATOR(exp) OPERATOR(neg) OPERATOR(abs) OPERATOR(sum_dim_IntList)
OPERATOR(sum_to_size) OPERATOR(add__Tensor) OPERATOR(from_the_future_Tensor)

struct Tensor {
  void* data;
#define METHOD(name) \
  Tensor name() const { return _ops::name::call(*this); }
  METHOD(sin) METHOD(cos) METHOD(exp) METHOD(neg) METHOD(abs)
};
}  // namespace at

namespace c10 {
struct OperatorName { std::string name, overload; };
struct OperatorHandle {
  void* entry;
  template <class> OperatorHandle typed() const { return *this; }
  at::Tensor call(const at::Tensor&) const;
};
struct Dispatcher {
  static Dispatcher& singleton();
  OperatorHandle findSchemaOrThrow(const char* name, const char* overload);
  OperatorHandle findSchema(const OperatorName&);
};
template <auto function>
struct Constant {
  at::Tensor operator()(const at::Tensor& x) const { return function(x); }
};
}  // namespace c10
#define TORCH_FN(function) c10::Constant<&function>()

namespace torch {
struct CppFunction {
  template <class F>
  explicit CppFunction(F f) : state(new F(f)), call([](void* f, const at::Tensor& x) { return (*static_cast<F*>(f))(x); }) {}
  void* state;
  at::Tensor (*call)(void*, const at::Tensor&);
};

struct Library {
  Library(int kind, std::string space);
  template <class F> Library& def(const char* schema, F f) { return _def(schema, CppFunction(f)); }
  template <class F> Library& impl(const char* name, F f) { return _impl(name, CppFunction(f)); }
  Library& _def(const char*, CppFunction&&);
  Library& _impl(const char*, CppFunction&&);
  void* state;
};

namespace detail {
struct TorchLibraryInit {
  TorchLibraryInit(int kind, void (*block)(Library&), const char* space) : library(kind, space) { block(library); }
  Library library;
};
}  // namespace detail
}  // namespace torch

#define JOIN(a, b) a##b
#define LIBRARY(space, m, line)                                                                 \
  static void JOIN(block_, line)(torch::Library&);                                              \
  static const torch::detail::TorchLibraryInit JOIN(init_, line)(0, &JOIN(block_, line), #space); \
  void JOIN(block_, line)(torch::Library & m)
#define TORCH_LIBRARY_FRAGMENT(space, m) LIBRARY(space, m, __LINE__)
