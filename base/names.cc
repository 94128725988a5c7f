#include "base/names.hpp"

#include <array>
#include <climits>
#include <filesystem>

#include "base/messages.hpp"

namespace weir {
namespace {

constexpr std::array<std::pair<std::string_view, Kind>, 3> schemes{
    {{"fs::", Kind::file}, {"kv::", Kind::key_value}, {"blk::", Kind::block}}};

Failure not_a_name(std::string_view text) {
  std::string advice = "; write fs::PATH, kv::PATH or blk::PATH, with an absolute path";
  const std::string path{text.substr(std::min(text.find('/'), text.size()))};
  const std::string_view written = text.substr(0, text.find_first_of(":/"));
  for (const auto& [scheme, kind] : schemes) {
    const bool meant = written.empty() ? kind == Kind::file : written == scheme.substr(0, scheme.find(':'));
    if (meant && !path.empty() && !text.starts_with(scheme)) {
      advice = fmt::format("; did you mean {}?", in_quotes(std::string{scheme} + path));
    }
  }
  return bad_input({}, "{} is not the name of a stack{}", in_quotes(text), advice);
}

}  // namespace

std::string MountName::text() const {
  for (const auto& [scheme, its_kind] : schemes) {
    if (its_kind == kind) return std::string{scheme} + path;
  }
  return path;
}

Result<MountName> parse_mount_name(std::string_view text) {
  for (const auto& [scheme, kind] : schemes) {
    if (!text.starts_with(scheme)) continue;
    const std::string_view written = text.substr(scheme.size());
    if (!written.starts_with('/') || written.find('\0') != std::string_view::npos) break;
    if (written.size() >= PATH_MAX) return bad_input({}, "{} is longer than a path can be", in_quotes(text));
    std::string path = std::filesystem::path{written}.lexically_normal();
    while (path.size() > 1 && path.ends_with('/')) path.pop_back();
    return MountName{kind, std::move(path)};
  }
  return not_a_name(text);
}

Result<> check_new_channel(const std::string& name, Position where, size_t count) {
  constexpr size_t longest = 200;
  if (name.empty() || name.size() > longest || name.find('\0') != std::string::npos) {
    return bad_input(where, "{} cannot name a channel: a name has 1 to {} bytes, and no NUL", in_quotes(name), longest);
  }
  if (count == max_named_channels) return bad_input(where, "a stack has at most {} named channels", count);
  return {};
}

std::string channel_inheriting_counts(const std::string& removed, FunctionRef<bool(const std::string& name)> remains) {
  const std::string parent = parent_channel(removed);
  return remains(parent) ? parent : "default";
}

}  // namespace weir
