// Uses the templates that nearly every file uses, so that they are instantiated once, in the precompiled header.
// GCC instantiates a function there only if a constant expression calls it.
#include <string>
#include <vector>
#include <weir/value.hpp>

namespace weir::precompiled {

static_assert(sizeof(std::tuple<Result<>, Result<Value>, Result<std::string>, Result<uint64_t>, Result<int>>) > 0);

#if __cpp_lib_constexpr_string >= 201907L && !defined(__clang__)
static_assert([] {
  std::string text = "a";
  std::string other{std::string_view{text}};
  other = std::move(text.append(other) += 'b');
  text = "c" + other + "d" + other.substr(1);
  std::vector<std::string> texts;
  texts.push_back(text);
  texts.push_back(std::move(other));
  std::vector<std::string> copy = texts;
  copy = texts;
  texts = std::move(copy);
  return texts.back() != text && text != "";
}());
#endif

}  // namespace weir::precompiled
