#include "tools/weir/cache/options.hpp"

#include "base/messages.hpp"
#include "labmods/local_cache/directory.hpp"
#include "labmods/local_cache/local_cache.hpp"

namespace weir::cli {

Result<Value> cache_options(const Arguments& arguments, const std::vector<std::string>& sources) {
  namespace caching = labmods::caching;
  const std::optional<std::string> given = arguments.value("--cache");
  for (const char* option : {cache_size_option.name, cache_ttl_option.name}) {
    if (!given && arguments.has(option)) return bad_input({}, "{} needs --cache", option);
  }
  if (!given) return Value{};
  std::error_code error;
  std::filesystem::path directory = std::filesystem::weakly_canonical(std::filesystem::absolute(*given, error), error);
  if (error || given->empty())
    return bad_input({}, "--cache {}: {}", in_quotes(*given), given->empty() ? "it is empty" : error.message());
  if (!directory.has_filename()) directory = directory.parent_path();
  for (const std::string& source : sources) WEIR_TRY(caching::check_apart(directory, source));
  WEIR_TRY(caching::check_directory(directory));

  Value options = Value::map({{"directory", directory.string()}});
  if (const auto size = arguments.value(cache_size_option.name)) {
    const Result<> valid = caching::check_size(WEIR_TRY(parse_option<Bytes>(cache_size_option.name, *size)));
    if (!valid) return bad_input({}, "{}: {}", cache_size_option.name, valid.error().message);
    options.add("size", *size);
  }
  if (const auto ttl = arguments.value(cache_ttl_option.name)) {
    WEIR_TRY(parse_option<caching::TimeToLive>(cache_ttl_option.name, *ttl));
    options.add("ttl", *ttl);
  }
  return options;
}

}  // namespace weir::cli
