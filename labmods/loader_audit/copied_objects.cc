#include "copied_objects.hpp"

#include <weir/copies.hpp>

namespace weir::audit {
namespace {

/// In a cookie, which is otherwise the object's address.
constexpr uintptr_t is_copy_bit = 1;

guest::PathText& expected_name() {
  static guest::PathText name;
  return name;
}

/// Empty unless the program is a copy.
std::string_view source_of_program() {
  static guest::PathText link;
  if (link.size() == 0) guest::read_link("/proc/self/exe", link);
  return source_of_copy(link.view());
}

}  // namespace

bool is_program_a_copy() { return !source_of_program().empty(); }

bool expand_origin(std::string_view name, uintptr_t loader, guest::PathText& path) {
  if ((loader & is_copy_bit) == 0) return false;
  const std::string_view own = reinterpret_cast<const link_map*>(loader - is_copy_bit)->l_name;
  const std::string_view object = own.empty() ? source_of_program() : own;
  for (const std::string_view token : {"$ORIGIN/", "${ORIGIN}/"}) {
    if (!name.starts_with(token)) continue;
    path.resize(0);
    path << guest::head_of(object, object.rfind('/') + 1) << guest::tail_of(name, token.size());
    return true;
  }
  return false;
}

bool make_directory_of(std::string_view library) {
  static guest::PathText directory;
  std::string_view rest = source_of_copy(library);
  directory.resize(0);
  directory << guest::head_of(library, library.size() - rest.size());
  for (int depth = 0; rest.find('/') != std::string_view::npos;) {
    const std::string_view name = guest::take_until(rest, "/");
    if (name.empty() || name == ".") continue;
    depth += name == ".." ? -1 : 1;
    const long result =
        depth < 0 ? -ENOENT : system_call(SYS_mkdirat, AT_FDCWD, (directory << '/' << name).c_str(), 0700);
    if (result != 0 && result != -EEXIST) return false;
  }
  return true;
}

bool chooses_copy(std::string_view path, bool prefers_copy) {
  // The lowest bit of each is the choice.
  static constinit std::array<uint64_t, 8192> choices{};
  const uint64_t hash = mix(0, path) >> 1U | 1U;
  for (size_t probe = 0; probe < choices.size(); ++probe) {
    uint64_t& known = choices[(hash / 2 + probe) % choices.size()];
    if (known == 0) known = hash << 1U | (prefers_copy ? 1U : 0U);
    if (known >> 1U == hash) return (known & 1U) != 0;
  }
  return false;
}

void expect_copy(std::string_view name) {
  expected_name().resize(0);
  expected_name() << name;
}

uintptr_t name_after_source(link_map& object) {
  const std::string_view name = object.l_name;
  const std::string_view source = source_of_copy(name);
  const auto cookie = reinterpret_cast<uintptr_t>(&object);
  if (source.empty()) return name.empty() && is_program_a_copy() ? cookie | is_copy_bit : cookie;
  // The loader owns that text, so it can only become shorter.
  const std::string_view wanted = expected_name().view();
  const std::string_view chosen = !wanted.empty() && wanted.size() <= name.size() ? wanted : source;
  std::memmove(object.l_name, chosen.data(), chosen.size() + 1);
  return cookie | is_copy_bit;
}

}  // namespace weir::audit
