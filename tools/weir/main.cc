#include <algorithm>
#include <cstdio>

#include "base/descriptor.hpp"
#include "base/messages.hpp"
#include "tools/weir/command_line.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

constexpr int wrong_usage = 2;

std::string overview() {
  Table table;
  for (const auto& [name, command] : commands()) table.add({"  " + name, command.summary});
  return fmt::format(
      "Usage: weir COMMAND [OPTIONS]\n\nClassify, limit and count the I/O of unmodified programs.\n\n{}\n"
      "`weir COMMAND --help` describes a command, and `weir --version` prints the version.\n"
      "WEIR_DIR names the daemon's directory.\n\nExample:\n  weir run --read 50MiB/s -- tar cf backup.tar /srv/data\n",
      table.text());
}

/// As getopt does, an option takes the next word whatever that is. The option that was swallowed may be `--strict`.
void warn_of_forgotten_values(const Command& command, const Arguments& arguments) {
  for (const Option& option : command.options) {
    for (const std::string& value : arguments.values(option.name)) {
      const auto is_named = [&](const Option& other) { return value.substr(0, value.find('=')) == other.name; };
      if (std::ranges::any_of(command.options, is_named))
        say(fmt::format("warning: {} has taken {} as its {}", option.name, in_quotes(value), option.value));
    }
  }
}

Result<int> run_guarded(const Command& command, const Arguments& arguments) {
  try {
    return command.run(arguments);
  } catch (const std::exception& error) {
    return fail(error.what());
  }
}

int run_command(const Command& command, std::span<const std::string> words) {
  const Result<Arguments> arguments = parse_command_line(command, words);
  if (!arguments) {
    report(arguments.error());
    say(fmt::format("see `weir {} --help`", command.name));
    return command.usage_status;
  }
  if (arguments->has("--help")) {
    print(help_text(command));
    return 0;
  }
  warn_of_forgotten_values(command, *arguments);
  const Result<int> status = run_guarded(command, *arguments);
  if (status) return *status;
  report(status.error());
  // If it is the output that has failed, that has just been said.
  std::clearerr(stdout);
  return status.error().fault == Fault::bad_input ? command.usage_status : command.failure_status;
}

int dispatch(std::vector<std::string> words) {
  if (words.empty()) {
    std::fputs(overview().c_str(), stderr);
    return wrong_usage;
  }
  if (words.size() == 2 && words.front() == "help") words = {words.back(), "--help"};
  const std::string& name = words.front();
  if (name == "--help" || name == "-h" || name == "help") {
    print(overview());
    return 0;
  }
  if (name == "--version") {
    print("weir " WEIR_VERSION "\n");
    return 0;
  }
  if (const auto found = commands().find(name); found != commands().end()) {
    return run_command(found->second, std::span{words}.subspan(1));
  }
  if (name.starts_with('-')) {
    say(fmt::format("unknown option {}; a command comes first, as in `weir run --limit 50M -- CMD`", in_quotes(name)));
    return wrong_usage;
  }
  std::vector<std::string> known;
  for (const auto& entry : commands()) known.push_back(entry.first);
  say(fmt::format("unknown command {}{}", in_quotes(name), suggestion(name, known)));
  return wrong_usage;
}

}  // namespace
}  // namespace weir::cli

int main(int count, char** words) {
  weir::reserve_closed_streams();
  const int status = weir::cli::dispatch({words + std::min(count, 1), words + count});
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
  weir::cli::report(weir::system_failure("cannot write the output").value());
  return status == 0 ? 1 : status;
}
