#include "tools/weir/profile/profiler.hpp"

#include <mntent.h>
#include <unistd.h>

#include <map>

#include "base/fields.hpp"
#include "base/files.hpp"
#include "base/messages.hpp"
#include "labmods/local_cache/network_file_systems.hpp"
#include "tools/weir/report/keys.hpp"
#include "tools/weir/report/text.hpp"
#include "tools/weir/run/stacks.hpp"

namespace weir::cli {
namespace {

/// A stack file of the user's may have a module with the id `profile`.
constexpr const char* own_module = "weir-profile";

Result<> check_different_files(const Arguments& arguments) {
  std::map<std::filesystem::path, const char*> written;
  for (const char* option : {"--output", "--trace", "--stats"}) {
    for (const std::string& file : arguments.values(option)) {
      std::error_code error;
      const std::filesystem::path path =
          std::filesystem::weakly_canonical(std::filesystem::absolute(file, error), error);
      const auto [entry, is_new] = written.try_emplace(path, option);
      if (!error && !is_new && entry->second != option)
        return bad_input({}, "{} and {} need different files", option, entry->second);
    }
  }
  return {};
}

/// A command that a finding suggests must keep these, or it would run without its guards and redirects.
std::vector<std::string> stack_options(const Arguments& arguments) {
  std::vector<std::string> words;
  for (const char* option :
       {"--stack", "--path", "--except", "--exempt", "--intercept", "--cache", "--cache-size", "--cache-ttl"}) {
    for (const std::string& value : arguments.values(option)) words.insert(words.end(), {option, value});
  }
  return words;
}

std::vector<std::string> remote_mounts_in(const reports::Report& report) {
  std::vector<std::string> mounts;
  const std::unique_ptr<FILE, int (*)(FILE*)> table{::setmntent("/proc/self/mounts", "re"), ::endmntent};
  while (const mntent* mount = table ? ::getmntent(table.get()) : nullptr) {
    const std::string_view type = mount->mnt_type;
    const std::string path = mount->mnt_dir;
    if (path != "/" && labmods::caching::is_network_file_system(type.substr(0, type.find('.'))) &&
        std::ranges::binary_search(report.directories, path, {}, &reports::Directory::path)) {
      mounts.push_back(path);
    }
  }
  return mounts;
}

reports::CacheCounters cache_counters_in(const Value& statistics) {
  reports::CacheCounters cache;
  for (const Value& stack : items_at(statistics, "stacks")) {
    reports::for_each_key(cache, [&](const std::string& key, uint64_t& count, reports::Presence /*presence*/) {
      count += static_cast<uint64_t>(number_at(field_of(stack, "counters"), "cache_" + key));
    });
  }
  return cache;
}

}  // namespace

Result<Profiler> Profiler::create(const Arguments& arguments) {
  if (arguments.value("--trace") == "-")
    return bad_input({}, "--trace needs a file, since CMD has the standard output");
  WEIR_TRY(check_different_files(arguments));
  Profiler profiler{arguments, WEIR_TRY(reports::Outputs::open(arguments.values("--output")))};
  if (const std::optional<std::string> file = arguments.value("--trace")) {
    profiler.trace_ = WEIR_TRY(Trace::create(*file));
  }
  return profiler;
}

Result<Plan> Profiler::plan(const std::string& mount) {
  Value module = Value::map({{"id", own_module}, {"type", "profile"}, {"events", trace_ ? Trace::ring_size : 0}});
  if (arguments_->has("--files")) module.add("files", WEIR_TRY(arguments_->value_or("--files", 0U)));
  Result<Plan> plan = plan_on_real_files(mount, {module});
  return plan ? std::move(plan) : bad_input({}, "--files: {}", plan.error().message);
}

Result<> Profiler::start(const std::filesystem::path& runtime_directory) {
  Target run{WEIR_TRY(control::Client::connect(runtime_directory))};
  const std::string stack = WEIR_TRY(run.stack_with_module(own_module));
  memory_ = WEIR_TRY(ProfileMemory::open(run.client, stack, own_module, trace_.has_value()));
  if (trace_) trace_->begin();
  began_ = std::chrono::steady_clock::now();
  return {};
}

double Profiler::elapsed_seconds() const {
  return std::chrono::duration<double>{std::chrono::steady_clock::now() - began_}.count();
}

void Profiler::tick() {
  timeline_.sample(memory_->table().header(), elapsed_seconds());
  if (trace_) trace_->drain(*memory_);
}

Result<> Profiler::finish(bool may_have_started, const Value& statistics) {
  const double elapsed = elapsed_seconds();
  timeline_.sample(memory_->table().header(), elapsed, true);
  reports::Report report = report_of(*memory_);
  report.command = arguments_->values("CMD");
  report.options = stack_options(*arguments_);
  report.elapsed_seconds = elapsed;
  report.cache = cache_counters_in(statistics);
  report.remote_mounts = remote_mounts_in(report);
  report.timeline = timeline_.samples();
  const Result<> traced = trace_ ? trace_->finish(*memory_, report) : Result<>{};
  if (may_have_started || !report.calls.empty()) WEIR_TRY(show_report(report, outputs_));
  return traced;
}

Result<> show_report(const reports::Report& report, const reports::Outputs& outputs) {
  write_all(STDERR_FILENO, reports::text_of(report));
  return outputs.write(report);
}

}  // namespace weir::cli
