#pragma once

#include <type_traits>
#include <utility>

namespace weir {

template <class Signature>
class FunctionRef;

/// Refers to a callable that outlives it. Unlike std::function it never allocates, and needs no C++ library.
template <class Returned, class... Arguments>
class FunctionRef<Returned(Arguments...)> {
 public:
  template <class Callable>
  requires(!std::is_same_v<Callable, FunctionRef>)
      FunctionRef(const Callable& callable)  // NOLINT(google-explicit-constructor): a lambda is passed as it is.
      : callable_{&callable}, call_{[](const void* target, Arguments... arguments) -> Returned {
          return (*static_cast<const Callable*>(target))(std::forward<Arguments>(arguments)...);
        }} {}

  Returned operator()(Arguments... arguments) const { return call_(callable_, std::forward<Arguments>(arguments)...); }

 private:
  const void* callable_;
  Returned (*call_)(const void*, Arguments...);
};

}  // namespace weir
