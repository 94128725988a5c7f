#include "base/install_tree.hpp"

#include <sys/auxv.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/messages.hpp"

namespace weir {

namespace fs = std::filesystem;

Result<fs::path> beside_program(const fs::path& relative) {
  std::error_code error;
  fs::path program = fs::read_symlink("/proc/self/exe", error);
  if (error) program = fs::canonical(reinterpret_cast<const char*>(::getauxval(AT_EXECFN)), error);
  if (error) return fail("cannot tell where Weir is installed: {}", error.message());
  return (program.parent_path() / relative).lexically_normal();
}

std::vector<std::string> ready_files(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::path file : names_in(beside_program(WEIR_STACKS_FROM_BIN / folder).value_or(""))) {
    if (file.extension() == ".yaml") names.push_back(file.stem());
  }
  std::sort(names.begin(), names.end());
  return names;
}

Result<fs::path> find_ready_file(const std::string& name, const fs::path& folder, const std::string& kind) {
  std::error_code error;
  const fs::file_status status = fs::status(name, error);
  if (name.find('/') != std::string::npos || (fs::exists(status) && !fs::is_directory(status))) return name;
  const std::vector<std::string> ready = ready_files(folder);
  if (std::binary_search(ready.begin(), ready.end(), name)) {
    return beside_program(WEIR_STACKS_FROM_BIN / folder / (name + ".yaml"));
  }
  if (fs::exists(status)) return name;
  return bad_input({}, "no such file or ready {}: {}{}", kind, in_quotes(name),
                   suggestion(fs::path{name}.stem().native(), ready));
}

}  // namespace weir
