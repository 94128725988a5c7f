// mount.labstack FILE is `weir mount FILE`, under the name that LabStor gave it.
#include <unistd.h>

#include <cstdio>

#include "base/install_tree.hpp"
#include "base/messages.hpp"

namespace {

/// Returns only if it fails.
weir::Result<> become_weir_mount(std::span<char*> arguments) {
  std::string program = WEIR_TRY(weir::beside_program(std::filesystem::path{WEIR_BIN_FROM_SBIN} / "weir"));
  std::string command = "mount";
  std::vector<char*> words{program.data(), command.data()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  words.push_back(nullptr);
  const std::string action = fmt::format("cannot run {}", weir::printable(program));
  ::execv(program.c_str(), words.data());
  return weir::system_failure(action);
}

}  // namespace

int main(int count, char** words) {
  const auto failure = become_weir_mount({words + std::min(count, 1), words + count});
  std::fprintf(stderr, "mount.labstack: %s\n", failure.error().text().c_str());
  return 1;
}
