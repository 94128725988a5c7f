#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/messages.hpp"
#include "labmods/local_cache/directory.hpp"
#include "labmods/local_cache/local_cache.hpp"
#include "tools/weir/cache/fill.hpp"
#include "tools/weir/cache/options.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/run/stacks.hpp"

namespace weir::cli {
namespace {

namespace caching = labmods::caching;
namespace fs = std::filesystem;

constexpr uint32_t default_jobs = 32;
constexpr uint32_t most_jobs = 256;

Result<int> fill(const Arguments& arguments, const fs::path& folder, const std::vector<std::string>& sources) {
  if (sources.empty()) return bad_input({}, "name what to copy: weir cache fill --cache DIR PATH...");
  FillOptions options{folder, std::nullopt,
                      WEIR_TRY(arguments.value_or(cache_ttl_option.name, caching::TimeToLive{})).time,
                      WEIR_TRY(arguments.value_or("--jobs", default_jobs))};
  if (options.jobs == 0 || options.jobs > most_jobs) return bad_input({}, "--jobs: it runs from 1 to {}", most_jobs);
  if (arguments.has(cache_size_option.name)) options.size = WEIR_TRY(arguments.value_or(cache_size_option.name, 0_B));
  return fill_cache(options, sources);
}

Result<int> show_usage(const Arguments& arguments, const fs::path& folder) {
  caching::PlainCalls kernel;
  int error = 0;
  const caching::Index index = caching::Index::open(kernel, folder.native(), cache_clock().now(), error);
  if (!index && error != ENOENT)
    return fail("the cache {} {}", in_quotes(folder.parent_path().native()), caching::problem_text(error));
  uint64_t files = 0;
  uint64_t file_bytes = 0;
  for (uint32_t slot = 0; index && slot < index.size(); ++slot) {
    const caching::Entry& entry = index.at(slot);
    const bool is_file = entry.record.tag != 0 && S_ISREG(entry.record.attributes.mode);
    files += is_file ? 1 : 0;
    file_bytes += is_file ? entry.record.attributes.size : 0;
  }
  const uint64_t used = index ? caching::used_room(index.header()).count : 0;
  const uint64_t limit = index ? index.header().size_limit.load() : 0;
  const uint64_t names = index ? index.size() - 1 : 0;
  const Value usage = Value::map({{"directory", folder.parent_path().string()},
                                  {"version", caching::layout_version},
                                  {"files", files},
                                  {"file_bytes", file_bytes},
                                  {"names", names},
                                  {"used_bytes", used},
                                  {"size_bytes", limit}});
  if (print_if_json(arguments, usage)) return 0;
  const std::string name = printable(folder.parent_path().native());
  print(index ? fmt::format("{}: {} of {} in use; files: {}, names: {}\n", name, rounded_bytes(double(used)),
                            rounded_bytes(double(limit)), files, names)
              : name + ": no cache\n");
  return 0;
}

Result<int> clear(const fs::path& folder, const std::vector<std::string>& sources) {
  if (std::error_code error; !fs::exists(folder, error)) {
    say(fmt::format("{} holds no cache", in_quotes(folder.parent_path().native())));
    return 0;
  }
  if (sources.empty()) WEIR_TRY(caching::remove_cache(folder));
  for (const std::string& source : sources) {
    const Bytes freed = WEIR_TRY(caching::forget(folder, cache_clock(), source));
    say(fmt::format("forgot {}, and freed {}", in_quotes(source), rounded_bytes(double(freed.count))));
  }
  return 0;
}

Result<int> manage_cache(const Arguments& arguments) {
  const std::string action = *arguments.value("ACTION");
  const std::vector<std::string> actions{"fill", "usage", "clear"};
  if (std::ranges::count(actions, action) == 0)
    return bad_input({}, "unknown action {}{}", in_quotes(action), suggestion(action, actions));
  if (!arguments.has("--cache")) return bad_input({}, "name the cache: weir cache {} --cache DIR", action);
  for (const char* option : {cache_size_option.name, cache_ttl_option.name, "--jobs"}) {
    if (action != "fill" && arguments.has(option)) return bad_input({}, "{} is for `weir cache fill`", option);
  }
  if (action != "usage" && arguments.has("--json")) return bad_input({}, "--json is for `weir cache usage`");
  if (action == "usage" && arguments.has("PATH")) return bad_input({}, "`weir cache usage` takes no path");
  const bool fills = action == "fill";
  const auto sources = WEIR_TRY(resolved_paths(arguments, "PATH", fills ? Existence::required : Existence::optional));
  const Value options = WEIR_TRY(cache_options(arguments, fills ? sources : std::vector<std::string>{}));
  const fs::path folder = fs::path{text_at(options, "directory")} / caching::folder_name;
  if (fills) return fill(arguments, folder, sources);
  return action == "usage" ? show_usage(arguments, folder) : clear(folder, sources);
}

const Registration registration{{
    .name = "cache",
    .summary = "Fill, measure or clear the local cache that `weir run --cache` uses",
    .example = "weir cache fill --cache /local/cache /share/train\nweir cache usage --cache /local/cache\n"
               "weir cache clear --cache /local/cache",
    .options = {{"--cache", "DIR", "The cache's directory"},
                cache_size_option,
                cache_ttl_option,
                {"--jobs", "N", "How many files fill copies at once; by default 32"},
                json_option},
    .operands = {{"ACTION", "fill, usage or clear", Operand::Count::one, "fill usage clear"},
                 {"PATH", "fill: the trees to copy; clear: the trees to forget, or with none all",
                  Operand::Count::any}},
    .run = manage_cache,
}};

}  // namespace
}  // namespace weir::cli
