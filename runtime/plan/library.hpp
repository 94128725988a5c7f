// A module from a shared library.
#pragma once

#include <filesystem>
#include <memory>
#include <weir/module.hpp>

#include "base/descriptor.hpp"

namespace weir {

class Library {
 public:
  /// Loads a copy of `bytes`, so that the file may be rebuilt in place. `origin` is what messages call it.
  static Result<std::shared_ptr<Library>> load(std::string_view bytes, const std::string& origin);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  /// No instance of the module may be left.
  ~Library();

  /// It never runs inline, whatever it says: no client has its code.
  [[nodiscard]] const ModuleType& type() const { return type_; }

 private:
  Library() = default;
  [[nodiscard]] std::string path() const;

  Descriptor copy_;
  void* handle_ = nullptr;
  ModuleType type_{};
};

/// Whether a library may call its module this.
bool is_module_name(std::string_view name);

/// From now on, a fatal signal with a library's code on the stack appends `NAME SECONDS` to `file`, in a line.
void blame_crashes_in(const std::filesystem::path& file);

}  // namespace weir
