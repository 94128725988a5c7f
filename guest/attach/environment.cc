#include "guest/attach/environment.hpp"

#include <gnu/libc-version.h>

#include "guest/attach/fixed_text.hpp"
#include "guest/attach/links.hpp"
#include "guest/attach/redirected_directory.hpp"

namespace weir::guest {
namespace {

/// AddressSanitizer refuses to start behind a preloaded library, unless it is told this.
constexpr std::string_view sanitizer_option = "verify_asan_link_order=0";

/// With an auditor, the loader sizes the static thread-local storage before it knows the program's libraries, and by
/// default leaves too little for the interposer's. glibc has this tunable from 2.32 on.
constexpr const char* tunables_variable = "GLIBC_TUNABLES";
constexpr std::string_view tls_tunable = "glibc.rtld.optional_static_tls=";

bool defines(const char* entry, std::string_view name) {
  return entry[0] == name[0] && std::strncmp(entry, name.data(), name.size()) == 0 && entry[name.size()] == '=';
}

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

}  // namespace

bool can_have_auditor() { return number_in(tail_of(::gnu_get_libc_version(), std::strlen("2."))) >= 32; }

const char* find_variable(char* const* environment, std::string_view name) {
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    if (defines(*environment, name)) return *environment + name.size() + 1;
  }
  return nullptr;
}

EnvironmentEdits::EnvironmentEdits(char* const* environment, const Inheritance& inheritance, bool wants_interposer)
    : environment_{environment} {
  while (environment != nullptr && environment[entry_count_] != nullptr) ++entry_count_;
  edit_preload(inheritance.interposer, wants_interposer);
  edit_audit(inheritance, wants_interposer);
  edit_runtimes(inheritance.runtimes);
  if (const std::string_view options = value_of(sanitizer_variable); !contains(options, sanitizer_option)) {
    add(sanitizer_variable, {options, options.empty() ? "" : ":", sanitizer_option});
  }
  hand_down(job_variables, inheritance.job);
  hand_down(account_variables, inheritance.account);
  const auto add_if_unset = [&](std::string_view name, std::string_view value) {
    if (!value.empty() && find_variable(environment, name) == nullptr) add(name, {value});
  };
  if (!inheritance.has_changed_directory) {
    add_if_unset(directory_variable, inheritance.directory);
  } else if (inheritance.directory != value_of(directory_variable)) {
    add(directory_variable, {inheritance.directory});
  }
  add_if_unset(context_variable, inheritance.context);
  add_if_unset(warned_variable, inheritance.has_warned ? "1" : "");
  add_if_unset(confined_variable, inheritance.is_confined ? "1" : "");
}

/// A nested run may have added links, and a script may have restored the variable from before that run.
void EnvironmentEdits::edit_runtimes(std::string_view inherited) {
  const std::string_view runtimes = value_of(runtimes_variable);
  if (contains(runtimes, inherited)) return;
  // What `weir env` prints replaces what it printed before.
  bool is_replaced = contains(runtimes, environment_mark);
  for (std::string_view rest = inherited; is_replaced && !rest.empty();) {
    std::string_view link = take_until(rest, ":");
    is_replaced = contains(link, environment_mark);
    // As far as its directory.
    link = {link.data(), std::min(link.size(), link.find(",owner=") + 1)};
    is_replaced = is_replaced && contains(runtimes, link);
  }
  if (!is_replaced) add(runtimes_variable, {inherited, contains(inherited, runtimes) ? "" : runtimes});
}

void EnvironmentEdits::hand_down(const LabelVariables& variables, Label label) {
  const std::string_view slurm_job = value_of(slurm_job_variable);
  // A job name with no scope would apply again in a Slurm job that this one submits.
  const bool is_stale = !label.slurm_job.empty() && slurm_job.empty() && !label_in(variables, [&](const char* name) {
                                                                            return value_of(name);
                                                                          }).holds_in(label.slurm_job);
  if (!is_stale && (label.name.empty() || find_variable(environment_, variables.own) != nullptr ||
                    value_of(variables.slurm) == label.name || !label.holds_in(slurm_job))) {
    return;
  }
  add(variables.own, {label.name});
  if (!label.slurm_job.empty()) add(variables.scope, {label.slurm_job, ":", label.name});
}

/// The interposer goes last, where it sees the calls that other preloaded libraries really make. If another
/// installation's interposer is preloaded already, that one stays and ours is not added: both would charge.
void EnvironmentEdits::edit_preload(std::string_view interposer, bool is_wanted) {
  const std::string_view preload = value_of(preload_variable);
  for (std::string_view rest = preload; !rest.empty();) {
    const std::string_view library = take_until(rest, ": ");
    if (base_name(library) != base_name(interposer)) continue;
    if (!is_wanted) add(preload_variable, {std::string_view{preload.data(), library.data()}, rest});
    return;
  }
  if (is_wanted) add(preload_variable, {preload, preload.empty() ? "" : ":", interposer});
}

void EnvironmentEdits::edit_audit(const Inheritance& inheritance, bool is_possible) {
  const std::string_view audit = value_of(audit_variable);
  const bool is_wanted = is_possible && inheritance.wants_auditor && can_have_auditor();
  const bool is_set = is_wanted || (is_possible && contains(audit, auditor_name));
  if (const std::string_view tunables = value_of(tunables_variable); is_set && !contains(tunables, tls_tunable)) {
    add(tunables_variable, {tunables, tunables.empty() ? "" : ":", tls_tunable, "8192"});
  }
  for (std::string_view rest = audit; !rest.empty();) {
    const std::string_view library = take_until(rest, ":");
    if (base_name(library) != auditor_name) continue;
    if (!is_possible) add(audit_variable, {std::string_view{audit.data(), library.data()}, rest});
    return;
  }
  if (!is_wanted) return;
  const std::string_view directory = head_of(inheritance.interposer, inheritance.interposer.rfind('/') + 1);
  add(audit_variable, {audit, audit.empty() ? "" : ":", directory, auditor_name});
}

std::string_view EnvironmentEdits::value_of(std::string_view name) const {
  const char* value = find_variable(environment_, name);
  return value != nullptr ? value : "";
}

size_t EnvironmentEdits::size() const {
  size_t size = (entry_count_ + count_ + 1) * sizeof(char*);
  for (const auto& [name, value] : all()) {
    size += name.size() + 2;
    for (const std::string_view piece : value) size += piece.size();
  }
  return size;
}

char** EnvironmentEdits::apply(void* room) const {
  auto** const entries = static_cast<char**>(room);
  char** entry = entries;
  for (char* kept : std::span{environment_, entry_count_}) {
    if (std::ranges::none_of(all(), [&](const Edit& each) { return defines(kept, each.name); })) *entry++ = kept;
  }
  char* letter = reinterpret_cast<char*>(entries + entry_count_ + count_ + 1);
  for (const auto& [name, value] : all()) {
    *entry++ = letter;
    for (const std::string_view piece : {name, std::string_view{"="}, value[0], value[1], value[2], value[3]}) {
      letter = std::ranges::copy(piece, letter).out;
    }
    *letter++ = '\0';
  }
  *entry = nullptr;
  return entries;
}

}  // namespace weir::guest
