#include "runtime/plan/registry.hpp"

#include <mutex>

#include "base/files.hpp"
#include "base/install_tree.hpp"
#include "base/messages.hpp"
#include "runtime/plan/library.hpp"

// The linker marks the ends of the section that WEIR_MODULE fills.
// NOLINTBEGIN(modernize-avoid-c-arrays): the linker knows their size.
extern const weir::ModuleType* const weir_types_begin[] __asm__("__start_weir_types");
extern const weir::ModuleType* const weir_types_end[] __asm__("__stop_weir_types");
// NOLINTEND(modernize-avoid-c-arrays)

namespace weir {
namespace {

namespace fs = std::filesystem;

/// A process may host several runtimes, each with its thread.
struct Libraries {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<Library>> installed;
  std::map<std::string, std::string> set_aside;
};

/// Never destroyed: workers may be in a library's code when the process ends.
Libraries& libraries() {
  static auto& all = *new Libraries;
  return all;
}

/// The libraries by type. If two have the same type, the first on the path wins.
std::map<std::string, fs::path> files_on_module_path() {
  std::vector<fs::path> directories;
  const char* variable = ::secure_getenv("WEIR_MODULE_PATH");
  for (std::string_view rest = variable != nullptr ? variable : ""; !rest.empty();) {
    const std::string_view directory = rest.substr(0, rest.find(':'));
    if (!directory.empty()) directories.emplace_back(directory);
    rest.remove_prefix(std::min(rest.size(), directory.size() + 1));
  }
  if (const Result<fs::path> installed = beside_program(WEIR_MODULES_FROM_BIN)) directories.push_back(*installed);
  std::map<std::string, fs::path> files;
  for (const fs::path& directory : directories) {
    for (const std::string& file : names_in(directory)) {
      if (!file.ends_with(".so")) continue;
      const std::string stem = fs::path{file}.stem();
      if (is_module_name(stem)) files.emplace(stem.starts_with("lib") ? stem.substr(3) : stem, directory / file);
    }
  }
  return files;
}

Result<std::shared_ptr<Library>> load_type(const std::string& name, const fs::path& file) {
  const std::string bytes = WEIR_TRY(read_whole(file));
  std::shared_ptr<Library> library = WEIR_TRY(Library::load(bytes, file));
  if (name == library->type().hooks.name) return library;
  return fail("{} has the module {}, not {}", in_quotes(file.native()), in_quotes(library->type().hooks.name),
              in_quotes(name));
}

}  // namespace

std::span<const ModuleType* const> module_types() {
  static const std::vector<const ModuleType*> types = [] {
    std::vector<const ModuleType*> linked(+weir_types_begin, +weir_types_end);
    std::ranges::sort(linked, {}, [](const ModuleType* type) { return std::string_view{type->hooks.name}; });
    return linked;
  }();
  return types;
}

Result<const ModuleType*> find_module_type(const Located<std::string>& name) {
  Libraries& all = libraries();
  const std::lock_guard lock{all.mutex};
  if (const auto aside = all.set_aside.find(name.value); aside != all.set_aside.end()) {
    return bad_input(name.where, aside->second);
  }
  if (const auto found = all.installed.find(name.value); found != all.installed.end()) return &found->second->type();
  for (const ModuleType* type : module_types()) {
    if (name.value == type->hooks.name) return type;
  }
  std::vector<std::string> known;
  for (const ModuleType* type : module_types()) known.emplace_back(type->hooks.name);
  for (const auto& [type, file] : files_on_module_path()) {
    if (known.emplace_back(type) != name.value) continue;
    const Result<std::shared_ptr<Library>> library = load_type(type, file);
    if (!library) return bad_input(name.where, library.error().message);
    return &(all.installed[type] = *library)->type();
  }
  return bad_input(name.where, "unknown module type {}{}", in_quotes(name.value), suggestion(name.value, known));
}

bool runs_unstarted(const ModuleType& type) {
  const std::lock_guard lock{libraries().mutex};
  const auto found = libraries().installed.find(type.hooks.name);
  return found != libraries().installed.end() ? found->second->declares_inline() : type.runs_inline;
}

std::vector<std::string> types_on_module_path() {
  std::vector<std::string> types;
  for (const auto& [type, file] : files_on_module_path()) types.push_back(type);
  return types;
}

std::shared_ptr<Library> install_library(const std::string& name, std::shared_ptr<Library> library) {
  Libraries& all = libraries();
  const std::lock_guard lock{all.mutex};
  all.set_aside.erase(name);
  std::swap(all.installed[name], library);
  if (!all.installed[name]) all.installed.erase(name);
  return library;
}

void set_type_aside(const std::string& name, std::string message) {
  const std::lock_guard lock{libraries().mutex};
  libraries().set_aside[name] = std::move(message);
}

std::vector<std::string> messages_of_types_set_aside() {
  const std::lock_guard lock{libraries().mutex};
  std::vector<std::string> messages;
  for (const auto& [name, message] : libraries().set_aside) messages.push_back(message);
  return messages;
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
