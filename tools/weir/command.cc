#include "tools/weir/command.hpp"

namespace weir::cli {
namespace {

std::map<std::string, Command>& registered() {
  static std::map<std::string, Command> all;
  return all;
}

}  // namespace

std::optional<std::string> Arguments::value(std::string_view name) const {
  const auto found = given_.find(name);
  if (found == given_.end() || found->second.empty()) return std::nullopt;
  return found->second.front();
}

std::vector<std::string> Arguments::values(std::string_view name) const {
  const auto found = given_.find(name);
  return found == given_.end() ? std::vector<std::string>{} : found->second;
}

Registration::Registration(Command command) {
  const std::string name = command.name;
  registered().emplace(name, std::move(command));
}

const std::map<std::string, Command>& commands() { return registered(); }

}  // namespace weir::cli
