#include "runtime/stack/registry.hpp"

#include <weir/text.hpp>

// The linker marks the ends of the section that WEIR_MODULE fills.
// NOLINTBEGIN(modernize-avoid-c-arrays): the linker knows their size.
extern const weir::ModuleType* const weir_types_begin[] __asm__("__start_weir_types");
extern const weir::ModuleType* const weir_types_end[] __asm__("__stop_weir_types");
// NOLINTEND(modernize-avoid-c-arrays)

namespace weir {

std::span<const ModuleType* const> module_types() {
  static const std::vector<const ModuleType*> types = [] {
    std::vector<const ModuleType*> linked(+weir_types_begin, +weir_types_end);
    std::sort(linked.begin(), linked.end(), [](const ModuleType* left, const ModuleType* right) {
      return std::string_view{left->hooks.name} < right->hooks.name;
    });
    return linked;
  }();
  return types;
}

Result<const ModuleType*> find_module_type(const Located<std::string>& name) {
  std::vector<std::string> known;
  for (const ModuleType* type : module_types()) {
    if (name.value == type->hooks.name) return type;
    known.emplace_back(type->hooks.name);
  }
  return bad_input(name.where, "unknown module type " + in_quotes(name.value) + suggestion(name.value, known));
}

std::string kinds_text(Kind kinds) {
  if (kinds == Kind::any) return "any";
  std::string text;
  for (const auto& [kind, name] : {std::pair{Kind::file, "file"}, std::pair{Kind::key_value, "key-value"},
                                   std::pair{Kind::block, "block"}, std::pair{Kind::opaque, "opaque"}}) {
    if (includes(kinds, kind)) text.append(text.empty() ? "" : " or ").append(name);
  }
  return text;
}

}  // namespace weir
