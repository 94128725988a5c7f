#include <unistd.h>

#include <weir/key_value.hpp>

#include "base/install_tree.hpp"
#include "base/messages.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/store/inspection.hpp"

namespace weir::cli {
namespace {

std::string amount_of(const Findings& findings, const char* items) {
  std::string text = fmt::format("{} {}", findings.items, items);
  if (findings.items == 1) text.pop_back();
  return fmt::format("{}, {} bytes", text, findings.bytes);
}

/// Nobody should repair a store that only lacks its key.
const char* verdict_on(const Findings& findings) {
  const auto is_about_key = [](const std::string& problem) {
    return problem.ends_with(kv::describe_error(EKEYREJECTED));
  };
  if (findings.problems.empty()) return "is clean";
  return std::ranges::all_of(findings.problems, is_about_key) ? "needs another key" : "is damaged";
}

/// One line that changes, on a terminal; elsewhere a line every few seconds.
class ProgressLine {
 public:
  explicit ProgressLine(const char* items) : items_{items} {}
  ProgressLine(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (is_terminal_) std::fputs("\r\033[K", stderr);
  }

  void operator()(const Findings& findings, uint64_t used) {
    const auto now = std::chrono::steady_clock::now();
    if (now - shown_at_ < (is_terminal_ ? 200ms : 5000ms)) return;
    shown_at_ = now;
    std::fprintf(stderr, "%sweir: read %s; the store uses %s%s", is_terminal_ ? "\r\033[K" : "",
                 amount_of(findings, items_).c_str(), std::to_string(used).c_str(), is_terminal_ ? "" : "\n");
  }

 private:
  const char* items_;
  bool is_terminal_ = ::isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point shown_at_ = std::chrono::steady_clock::now();
};

Result<int> check_store(const Arguments& arguments) {
  const std::string file = WEIR_TRY(find_stack_file(*arguments.value("FILE")));
  Plan plan = WEIR_TRY(plan_stack_file(file));
  const std::string name = plan.mount.text();
  if (!plan.holds_files && plan.mount.kind != Kind::key_value) {
    return bad_input({}, "{} stores neither keys nor files, so there is nothing to check", in_quotes(name));
  }
  const std::string export_to = arguments.value("--export").value_or("");
  std::error_code ignored;
  if (arguments.has("--export") && (export_to.empty() || std::filesystem::exists(export_to, ignored))) {
    return bad_input({}, "--export needs a path at which there is nothing yet");
  }

  const bool holds_files = plan.mount.kind == Kind::file;
  const char* items = holds_files ? "files" : "keys";
  Findings findings;
  const auto inspect = [&](LocalPort& stack) -> Result<> {
    ProgressLine progress{items};
    const Inspection inspection{stack, export_to, std::ref(progress)};
    findings = WEIR_TRY(holds_files ? inspect_files(inspection) : inspect_keys(inspection));
    return {};
  };
  WEIR_TRY(read_unmounted(std::move(plan), inspect));

  if (arguments.has("--json")) {
    print_json(Value::map({{"mount", name},
                           {"is_clean", findings.problems.empty()},
                           {items, findings.items},
                           {"bytes", findings.bytes},
                           {"problems", Value::list({findings.problems.begin(), findings.problems.end()})}}));
  } else {
    for (const std::string& problem : findings.problems) print(problem + '\n');
    print(fmt::format("{} {}: {}\n", printable(name), verdict_on(findings), amount_of(findings, items)));
  }
  return findings.problems.empty() ? 0 : 1;
}

const Registration registration{{
    .name = "fsck",
    .summary = "Check the store of a stack that is not mounted, and save what a damaged one still holds",
    .example = "weir fsck lab.yaml\nweir fsck lab.yaml --export saved",
    .options = {{"--export", "PATH", "Save all that can be read: files in a new directory, keys for `weir kv import`"},
                json_option},
    .operands = {{"FILE", "A stack file, or the name of a ready stack"}},
    .other_statuses = {{"1", "The store is damaged"}},
    .run = check_store,
}};

}  // namespace
}  // namespace weir::cli
