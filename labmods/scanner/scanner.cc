#include <fmt/core.h>
#include <yara.h>

#include <weir/key_value.hpp>
#include <weir/module.hpp>
#include <weir/text.hpp>

namespace weir::labmods {

/// Scans each request by itself. Reads from a store are not scanned, since all stored data was scanned when written.
struct Scanner {
  static constexpr auto name = "scanner";
  static constexpr auto help = "Refuses data that matches a YARA rule";
  static constexpr auto takes = Kind::file | Kind::key_value;

  static constexpr int longest_scan_seconds = 10;

  struct Options {
    std::vector<Located<std::string>> rules;
    static constexpr auto fields =
        std::tuple{required_field("rules", &Options::rules, "The absolute paths of files of rules")};
  };

  static Result<> configure(const Options& wanted, Setup& setup) {
    setup.reads_data();
    for (const auto& [path, where] : wanted.rules) {
      if (path.starts_with('/') && path.find('\0') == std::string::npos) continue;
      return bad_input(where,
                       fmt::format("the rules {} need an absolute path, since a daemon opens them", in_quotes(path)));
    }
    return wanted.rules.empty() ? bad_input({}, "a scanner needs a file of `rules`") : Result<>{};
  }

  Result<> start(Executor& given) {
    executor = &given;
    static const int readiness = yr_initialize();
    YR_COMPILER* made = nullptr;
    if (readiness != ERROR_SUCCESS || yr_compiler_create(&made) != ERROR_SUCCESS) return fail("YARA cannot start");
    const std::unique_ptr<YR_COMPILER, decltype(&yr_compiler_destroy)> compiler{made, yr_compiler_destroy};
    std::string problem;
    const auto note = [](int level, const char* file, int line, const YR_RULE* /*rule*/, const char* message,
                         void* first) {
      auto& text = *static_cast<std::string*>(first);
      if (level != YARA_ERROR_LEVEL_ERROR || !text.empty()) return;
      text = printable(fmt::format("{}:{}: {}", file != nullptr ? file : "", line, message));
    };
    yr_compiler_set_callback(made, note, &problem);
    for (const auto& [path, where] : options.rules) {
      const std::unique_ptr<FILE, int (*)(FILE*)> file{std::fopen(path.c_str(), "re"), std::fclose};
      if (!file) return system_failure(fmt::format("cannot open the rules {}", in_quotes(path)));
      if (yr_compiler_add_file(made, file.get(), nullptr, path.c_str()) != 0) return fail(problem, Fault::bad_input);
    }
    YR_RULES* compiled = nullptr;
    if (yr_compiler_get_rules(made, &compiled) != ERROR_SUCCESS) return fail("YARA has no memory for the rules");
    rules.reset(compiled);
    return compiled->num_rules > 0 ? Result<>{} : fail("the scanner's files hold no rule", Fault::bad_input);
  }

  Verdict submit(Request& request, Context& /*context*/) {
    if (request.asks_permission) return moves_data(request.op) && !request.data.empty() ? compute() : forward();
    return request.op == Op::write ? serve(*executor, request, write(request)) : forward();
  }

  [[nodiscard]] Verdict work(const Request& request) const { return is_clean(request.data) ? forward() : done(-EPERM); }

  /// Stores the same copy that was scanned, because a client can change its own buffer at any time. The values in
  /// `changes` may lie in that buffer too, so they are also copied.
  Task<int64_t> write(Request& request) const {
    std::vector<kv::Change> changes{request.changes.begin(), request.changes.end()};
    std::vector<kv::Buffer> copies;
    bool is_allowed = true;
    const auto scanned_copy = [&](std::span<const std::byte> bytes) {
      const std::span copy = copies.emplace_back(bytes).bytes();
      is_allowed = is_allowed && is_clean(copy);
      return copy;
    };
    Request sent = request;
    sent.changes = changes;
    const auto scan = [&] {
      sent.data = scanned_copy(request.data);
      for (kv::Change& change : changes) change.value = scanned_copy(change.value);
    };
    const Next next{*executor, &request};
    co_await next.compute(scan);
    if (!is_allowed) co_return -EPERM;
    co_return co_await next.send(sent);
  }

  /// Data that cannot be scanned counts as not clean. Any thread may call this.
  [[nodiscard]] bool is_clean(std::span<const std::byte> bytes) const {
    bool has_matched = false;
    const auto note = [](YR_SCAN_CONTEXT* /*context*/, int message, void* /*rule*/, void* matched) {
      if (message != CALLBACK_MSG_RULE_MATCHING) return CALLBACK_CONTINUE;
      *static_cast<bool*>(matched) = true;
      return CALLBACK_ABORT;
    };
    // Without NO_TRYCATCH, YARA would install signal handlers around each scan.
    constexpr int flags = SCAN_FLAGS_FAST_MODE | SCAN_FLAGS_NO_TRYCATCH | SCAN_FLAGS_REPORT_RULES_MATCHING;
    return bytes.empty() ||
           (yr_rules_scan_mem(rules.get(), reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), flags, note,
                              &has_matched, longest_scan_seconds) == ERROR_SUCCESS &&
            !has_matched);
  }

  Options options;
  Executor* executor = nullptr;
  std::unique_ptr<YR_RULES, decltype(&yr_rules_destroy)> rules{nullptr, yr_rules_destroy};
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Scanner)
