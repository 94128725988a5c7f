#include "tools/weir/run/link_text.hpp"

#include <unistd.h>

#include <memory>
#include <weir/text.hpp>

#include "client/guest/links.hpp"
#include "runtime/base/directory.hpp"
#include "runtime/base/fields.hpp"
#include "runtime/base/install_tree.hpp"
#include "runtime/control/client.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

constexpr size_t longest_job = 255;

void add_field(std::string& link, std::string_view name, std::string_view value) {
  if (value.empty()) return;
  link.append(link.empty() ? "" : ",").append(name).append("=");
  for (const char letter : value) {
    const auto byte = static_cast<unsigned char>(letter);
    if (std::isalnum(byte) != 0 || std::string_view{"/._-+@"}.find(letter) != std::string_view::npos) {
      link += letter;
    } else {
      link += {'%', "0123456789ABCDEF"[byte / 16], "0123456789ABCDEF"[byte % 16]};
    }
  }
}

}  // namespace

std::string link_text(const Address& address, const Reach& reach) {
  std::string link;
  add_field(link, "v", guest::link_version);
  add_field(link, "dir", address.directory);
  add_field(link, "owner", address.owner);
  add_field(link, "socket", address.socket);
  add_field(link, "token", address.token);
  add_field(link, "private", address.is_private ? "1" : "");
  add_field(link, "run", reach.run);
  add_field(link, "strict", reach.is_strict ? "1" : "");
  add_field(link, "intercept", reach.interception);
  for (const std::string& name : reach.switches) add_field(link, name, "1");
  add_field(link, "safe", reach.safe_calls != 0 ? std::to_string(reach.safe_calls) : "");
  add_field(link, "bind", reach.bound_stack);
  for (const std::string& path : reach.paths) add_field(link, "path", path);
  for (const std::string& path : reach.excepted) add_field(link, "except", path);
  for (const std::string& program : reach.exempt) add_field(link, "exempt", program);
  return link + ':';
}

Result<std::optional<Daemon>> join_daemon() {
  const std::filesystem::path directory = WEIR_TRY(find_runtime_directory());
  Result<control::Client> client = control::Client::connect(directory);
  if (!client && client.error().fault == Fault::not_found) return std::nullopt;
  if (!client) return Failure{client.error()};
  const Value answer = WEIR_TRY(client->call("join"));
  return Daemon{
      {directory, field_of(answer, "socket").text, field_of(answer, "token").text, field_of(answer, "owner").text},
      field_of(answer, "stacks")};
}

Failure no_daemon(std::string_view or_else) {
  return fail("no daemon at " + printable(find_runtime_directory().value_or("").native()) +
              "; start one with `weir daemon`" + std::string{or_else});
}

Result<std::string> with_inherited_links(const std::string& links) {
  const char* inherited = guest::find_variable(environ, guest::runtimes_variable);
  const std::string all = (inherited != nullptr ? inherited : "") + links;
  if (!std::make_unique<guest::Links>()->parse(all)) {
    return fail("too much to hand down: at most " + std::to_string(guest::max_links) +
                " runtimes of nested runs, and " + std::to_string(guest::max_link_items) +
                " paths and programs in 32 KiB");
  }
  return all;
}

Result<std::string> find_interposer() {
  const std::string path = WEIR_TRY(beside_program(WEIR_INTERPOSER_FROM_BIN)).lexically_normal();
  if (::access(path.c_str(), R_OK) != 0) return system_failure("cannot read the interposer " + in_quotes(path));
  // The loader splits at the first two, and expands what follows the third.
  if (path.find_first_of(" :$") != std::string::npos) {
    return fail("LD_PRELOAD cannot carry a path with a space, a colon or a dollar sign: " + in_quotes(path) +
                "; install Weir under another prefix");
  }
  return path;
}

Result<> check_interception(const std::string& name) {
  if (guest::interception_named(name) != guest::Interception::unstated) return {};
  const std::array<std::string, 3> known{"auto", "preload", "seccomp"};
  return fail("--intercept: unknown way " + in_quotes(name) + suggestion(name, known), Fault::bad_input);
}

Result<> check_job_name(const std::string& job) {
  if (job.empty() || job.size() > longest_job) return fail("--job: a name has 1 to 255 bytes", Fault::bad_input);
  return {};
}

}  // namespace weir::cli
