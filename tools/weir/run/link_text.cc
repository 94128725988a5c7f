#include "tools/weir/run/link_text.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <memory>
#include <weir/hash.hpp>

#include "base/directory.hpp"
#include "base/fields.hpp"
#include "base/install_tree.hpp"
#include "base/messages.hpp"
#include "base/rpc_client.hpp"
#include "guest/attach/environment.hpp"
#include "guest/attach/links.hpp"
#include "tools/weir/live/target.hpp"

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

std::string slurm_job() {
  const char* job = guest::find_variable(environ, guest::slurm_job_variable);
  return job != nullptr ? job : "";
}

/// One link's fields, as they are written.
class Fields {
 public:
  explicit Fields(std::string_view link) : text_{link} {}

  [[nodiscard]] std::string_view text() const { return text_; }

  /// `name=value`, or nothing.
  [[nodiscard]] std::string_view field(std::string_view name) const {
    for (std::string_view rest = text_; !rest.empty();) {
      const std::string_view field = guest::take_until(rest, ",");
      if (name_of(field) == name) return field;
    }
    return {};
  }

  [[nodiscard]] bool is_of_another_slurm_job() const {
    std::string own;
    add_field(own, "slurm", slurm_job());
    return !own.empty() && !field("slurm").empty() && field("slurm") != own;
  }

  [[nodiscard]] bool is_replaced_by(const Fields& later) const {
    const auto is_same = [&](std::string_view name) { return field(name) == later.field(name); };
    // A link with another user's token may lead to more stacks, so it is kept, unless it is for another daemon, such as
    // the daemon of the node that submitted the job.
    if (!field("private").empty() || !is_same("dir") || (is_same("socket") && !is_same("token"))) return false;
    return (!field("env").empty() && is_same("env")) || options() == later.options();
  }

 private:
  static std::string_view name_of(std::string_view field) { return guest::take_until(field, "="); }

  [[nodiscard]] std::vector<std::string_view> options() const {
    constexpr std::array<std::string_view, 7> others{"owner", "socket", "token", "run", "env", "slurm", "safe"};
    std::vector<std::string_view> found;
    for (std::string_view rest = text_; !rest.empty();) {
      const std::string_view field = guest::take_until(rest, ",");
      if (std::ranges::count(others, name_of(field)) == 0) found.push_back(field);
    }
    return found;
  }

  std::string_view text_;
};

std::vector<Fields> split_links(std::string_view text) {
  std::vector<Fields> links;
  while (!text.empty()) links.emplace_back(guest::take_until(text, ":"));
  return links;
}

/// Drops replaced links. Otherwise a job that submits itself would gain one link in each generation.
std::string links_still_needed(std::string_view inherited, std::string_view added) {
  std::vector<Fields> links = split_links(inherited);
  const size_t inherited_count = links.size();
  std::ranges::copy(split_links(added), std::back_inserter(links));
  std::string kept;
  for (size_t index = 0; index < inherited_count; ++index) {
    const Fields& link = links[index];
    const auto replaces = [&](const Fields& later) {
      return !later.is_of_another_slurm_job() && link.is_replaced_by(later);
    };
    if (link.is_of_another_slurm_job() || std::ranges::any_of(std::span{links}.subspan(index + 1), replaces)) continue;
    kept.append(link.text()).append(":");
  }
  return kept;
}

/// The link lies in a directory of this user's, and stays for later runs and for programs that outlive this one.
Result<std::string> by_symbolic_link(const std::filesystem::path& interposer) {
  const std::filesystem::path directory = private_directories_parent() / fmt::format("weir.trees-{}", ::geteuid());
  const std::filesystem::path link = directory / fmt::format("{:x}", mix(0, interposer.native()));
  // Whatever the umask, so that a program which changes user can still start others.
  if (::mkdir(directory.c_str(), 0755) == 0) ::chmod(directory.c_str(), 0755);
  struct stat status {};
  const bool is_own = ::lstat(directory.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
                      status.st_uid == ::geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  if (!is_own || !guest::suits_ld_preload(link.native()) ||
      (::symlink(interposer.parent_path().c_str(), link.c_str()) != 0 && errno != EEXIST)) {
    return fail(
        "LD_PRELOAD cannot carry a path with a space, a colon or a dollar sign: {}, and no link to it can be made in "
        "{}; "
        "move Weir to another folder",
        in_quotes(interposer.native()), in_quotes(directory.native()));
  }
  return link / interposer.filename();
}

}  // namespace

std::string link_text(const RuntimeAddress& address, const RunScope& scope) {
  std::string link;
  add_field(link, "v", guest::link_version);
  add_field(link, "dir", address.directory);
  add_field(link, "owner", address.owner);
  add_field(link, "socket", address.socket);
  add_field(link, "token", address.token);
  add_field(link, "private", address.is_private ? "1" : "");
  add_field(link, "run", scope.run);
  add_field(link, "env", scope.is_environment ? "1" : "");
  add_field(link, "slurm", scope.is_environment ? "" : slurm_job());
  add_field(link, "strict", scope.is_strict ? "1" : "");
  add_field(link, "intercept", scope.interception);
  for (const std::string& name : scope.switches) add_field(link, name, "1");
  add_field(link, "safe", scope.safe_calls != 0 ? std::to_string(scope.safe_calls) : "");
  add_field(link, "bind", scope.bound_stack);
  for (const std::string& path : scope.paths) add_field(link, "path", path);
  for (const std::string& path : scope.excepted) add_field(link, "except", path);
  for (const std::string& program : scope.exempt) add_field(link, "exempt", program);
  return link + ':';
}

Result<std::optional<Daemon>> join_daemon() { return join_daemon_at(WEIR_TRY(find_runtime_directory())); }

Result<std::optional<Daemon>> join_daemon_at(const std::string& directory) {
  Result<control::Client> client = control::Client::connect(directory);
  if (!client && client.error().fault == Fault::not_found) return std::nullopt;
  if (!client) return Failure{client.error()};
  const Value answer = WEIR_TRY(client->call("join"));
  return Daemon{{directory, text_at(answer, "socket"), text_at(answer, "token"), text_at(answer, "owner")},
                field_of(answer, "stacks")};
}

std::vector<std::string> inherited_runtimes() {
  const char* text = guest::find_variable(environ, guest::runtimes_variable);
  const auto links = std::make_unique<guest::Links>();
  links->parse(text != nullptr ? text : "");
  std::vector<std::string> directories;
  for (const guest::Link& link : links->all()) directories.emplace_back(link.directory);
  return directories;
}

bool is_inherited_runtime(const std::string& directory) {
  return std::ranges::count(inherited_runtimes(), directory) > 0;
}

Failure no_daemon(std::string_view or_else) {
  return fail("no daemon at {}; start one with `weir daemon`{}",
              printable(find_runtime_directory().value_or("").native()), or_else);
}

Result<std::string> with_inherited_links(const std::string& links) {
  const char* inherited = guest::find_variable(environ, guest::runtimes_variable);
  const std::string kept = links_still_needed(inherited != nullptr ? inherited : "", links);
  if (inherited != nullptr) ::setenv(guest::runtimes_variable, kept.c_str(), 1);
  const std::string all = kept + links;
  if (!std::make_unique<guest::Links>()->parse(all)) {
    return fail("too much to hand down: at most {} runtimes of nested runs, and {} paths and programs in 32 KiB",
                guest::max_links, guest::max_link_items);
  }
  return all;
}

Result<std::string> find_interposer() {
  const std::string path = WEIR_TRY(beside_program(WEIR_INTERPOSER_FROM_BIN)).lexically_normal();
  if (::access(path.c_str(), R_OK) != 0) return system_failure("cannot read the interposer {}", in_quotes(path));
  return guest::suits_ld_preload(path) ? path : by_symbolic_link(path);
}

Result<> check_interception(const std::string& name) {
  if (guest::interception_named(name) != guest::Interception::unstated) return {};
  const std::array<std::string, 3> known{"auto", "preload", "seccomp"};
  return bad_input({}, "--intercept: unknown way {}{}", in_quotes(name), suggestion(name, known));
}

Result<> set_job(const std::string& job) {
  if (job.empty() || job.size() > longest_job) return bad_input({}, "--job: a name has 1 to 255 bytes");
  ::setenv(guest::job_variables.own, job.c_str(), 1);
  if (const std::string scope = slurm_job(); scope.empty()) {
    ::unsetenv(guest::job_variables.scope);
  } else {
    ::setenv(guest::job_variables.scope, (scope + ':' + job).c_str(), 1);
  }
  return {};
}

}  // namespace weir::cli
