#include "tools/weir/report/text.hpp"

#include <fmt/core.h>

#include <weir/quantity.hpp>

#include "tools/weir/report/findings.hpp"
#include "tools/weir/report/heaviest.hpp"
#include "tools/weir/report/hot_directories.hpp"
#include "tools/weir/report/names.hpp"
#include "tools/weir/report/notes.hpp"

namespace weir::cli::reports {
namespace {

constexpr size_t screen_columns = 80;
constexpr size_t screen_lines = 32;
constexpr size_t most_rows = 5;
constexpr size_t most_command_lines = 3;

using Lines = std::vector<std::string>;

void extend(Lines& lines, const Lines& more) { lines.insert(lines.end(), more.begin(), more.end()); }

/// `start`, and as much of `name` as fits the line.
std::string ending_in(const std::string& start, std::string_view name) {
  return start + shortened(name, screen_columns - std::min(screen_columns, columns_of(start)));
}

/// The median leaves out calls that moved nothing, since most files are read until one does.
std::string transfers_text(const Report& report, std::string_view op, uint64_t bytes, uint64_t calls) {
  if (bytes == 0) return "nothing";
  double typical = ratio(double(bytes), double(calls));
  for (const Call& call : report.calls) {
    if (call.name != op || call.sizes.empty()) continue;
    typical = quantile(std::span{call.sizes}.subspan(call.sizes.front().most == 0 ? 1 : 0), 0.5);
  }
  return fmt::format("{} (median {})", rounded_bytes(double(bytes)), size_text(typical));
}

Lines headline(const Report& report) {
  const Counters& total = report.total;
  Lines lines{report.command.empty() ? "Profile" : ending_in("Profile of ", shell_words(report.command))};
  const std::string run = report.elapsed_seconds > 0 ? " in a run of " + seconds_text(report.elapsed_seconds) : "";
  if (calls_in(total) == 0) {
    lines.push_back(fmt::format("No file calls were seen{}.", run));
    return lines;
  }
  std::string time = fmt::format("{} file call{} took {}{}", count_text(calls_in(total)),
                                 calls_in(total) == 1 ? "" : "s", seconds_text(total.seconds), run);
  if (!run.empty()) {
    const double busy = total.seconds / report.elapsed_seconds;
    time += busy > 1 ? ", over all threads" : fmt::format(" ({})", percent_text(busy));
  }
  if (total.failed_ops > 0) time += fmt::format("; {} failed", count_text(double(total.failed_ops)));
  lines.push_back(time + '.');
  if (bytes_in(total) > 0) {
    lines.push_back(fmt::format("Read {}, wrote {}; {} sequential.",
                                transfers_text(report, "read", total.read_bytes, total.read_ops),
                                transfers_text(report, "write", total.write_bytes, total.write_ops),
                                percent_text(ratio(double(total.sequential_ops), transfers_in(total)))));
  }
  return lines;
}

std::string or_dash(double figure, std::string (*text)(double)) { return figure > 0 ? text(figure) : "-"; }

Lines calls_table(const Report& report) {
  std::vector<const Call*> calls;
  for (const Call& call : report.calls) {
    if (call.count > 0) calls.push_back(&call);
  }
  std::ranges::stable_sort(calls, std::greater{}, [](const Call* call) {
    return std::pair{call->seconds, call->count};
  });
  calls.resize(std::min(calls.size(), most_rows));
  constexpr std::string_view columns = "{:>6} {:>5} {:>6} {:>8} {:>8} {:>5}  ";
  Lines lines{fmt::format(columns, "TIME", "CALLS", "FAILED", "P50", "P99", "SHARE") + "CALL"};
  for (const Call* call : calls) {
    lines.push_back(
        ending_in(fmt::format(columns, seconds_text(call->seconds), count_text(double(call->count)),
                              or_dash(double(call->failed), count_text), or_dash(p50_seconds(*call), seconds_text),
                              or_dash(p99_seconds(*call), seconds_text),
                              percent_text(ratio(call->seconds, report.total.seconds))),
                  call->name));
  }
  return lines;
}

std::string label_of(const File& file) { return file.path; }
std::string label_of(const Directory& directory) { return directory.path; }
std::string label_of(const Process& process) {
  return process.pid == 0 ? "(folded processes)" : fmt::format("{} (pid {})", process.program, process.pid);
}

template <class Row>
Lines counters_table(const char* title, const std::vector<Row>& rows) {
  constexpr std::string_view columns = "{:>6} {:>5} {:>6} {:>5} {:>5} {:>5} {:>5}  ";
  Lines lines{fmt::format(columns, "TIME", "CALLS", "FAILED", "READ", "WRITE", "SIZE", "SEQ") + title};
  for (const Row& row : rows) {
    const double transfers = transfers_in(row);
    lines.push_back(ending_in(
        fmt::format(columns, seconds_text(row.seconds), count_text(calls_in(row)),
                    or_dash(double(row.failed_ops), count_text), or_dash(double(row.read_bytes), size_text),
                    or_dash(double(row.write_bytes), size_text), or_dash(ratio(bytes_in(row), transfers), size_text),
                    transfers > 0 ? percent_text(double(row.sequential_ops) / transfers) : "-"),
        label_of(row)));
  }
  return lines;
}

/// Each has its heading and at least one row.
std::vector<Lines> tables_of(const Report& report) {
  Heaviest<File> files{most_rows};
  report.for_each_file([&](const File& file) { files.offer(file, file.seconds); });
  Heaviest<Process> processes{most_rows};
  for (const Process& process : report.processes) {
    if (calls_in(process) > 0) processes.offer(process, process.seconds);
  }
  std::vector<Lines> tables{calls_table(report), counters_table("DIRECTORY", hot_directories(report, most_rows)),
                            counters_table("FILE", files.take()), counters_table("PROCESS", processes.take())};
  std::erase_if(tables, [](const Lines& table) { return table.size() == 1; });
  return tables;
}

/// Breaks a command between words, as a shell allows. Empty if it does not fit.
Lines command_lines(const std::vector<std::string>& words) {
  Lines lines{"   "};
  for (const std::string& word : words) {
    const std::string text = ' ' + shell_word(word);
    const size_t room = screen_columns - (&word == &words.back() ? 0 : 2);
    if (columns_of(lines.back() + text) > room) {
      lines.back() += " \\";
      lines.emplace_back("     ");
    }
    lines.back() += text;
    if (columns_of(lines.back()) > room || lines.size() > most_command_lines) return {};
  }
  return lines;
}

Lines finding_lines(const Finding& finding, const std::vector<std::string>& command) {
  const std::string start = finding.title + ": " + finding.evidence;
  Lines lines{finding.path.empty() ? start : ending_in(start + ' ', finding.path), "  " + finding.advice};
  // A command that was cut short would do something else when pasted.
  const Lines whole = command_lines(words_to_try(finding, command));
  extend(lines, whole.empty() ? command_lines(words_to_try(finding, {})) : whole);
  return lines;
}

Lines findings_within(const Report& report, size_t room) {
  const std::vector<Finding> findings = findings_of(report);
  if (findings.empty()) return {"No findings."};
  Lines lines;
  for (size_t left = findings.size(); const Finding& finding : findings) {
    const Lines more = finding_lines(finding, report.command);
    if (lines.size() + more.size() + (left > 1 ? 1 : 0) > room) {
      lines.push_back(fmt::format("And {} more, which --output report.html shows.", left));
      break;
    }
    extend(lines, more);
    --left;
  }
  return lines;
}

}  // namespace

std::string text_of(const Report& report) {
  Lines lines = headline(report);
  extend(lines, notes_on(report));
  std::vector<Lines> tables = tables_of(report);
  // Findings may take all but two blank lines, and each table's heading and first row.
  const size_t room = screen_lines - lines.size() - 2;
  const Lines findings = findings_within(report, room - 2 * tables.size());
  const auto height = [&](size_t most_in_table) {
    size_t sum = findings.size();
    for (const Lines& table : tables) sum += std::min(table.size(), most_in_table);
    return sum;
  };
  // Blank lines between the tables are worth more than a third row, and less than a second.
  const size_t gaps = std::max<size_t>(tables.size(), 1) - 1;
  const bool is_spaced = height(3) + gaps <= room;
  while (height(SIZE_MAX) + (is_spaced ? gaps : 0) > room) {
    std::ranges::max_element(tables.rbegin(), tables.rend(), {}, &Lines::size)->pop_back();
  }
  for (const Lines& table : tables) {
    if (is_spaced || &table == &tables.front()) lines.emplace_back();
    extend(lines, table);
  }
  lines.emplace_back();
  extend(lines, findings);
  std::string text;
  for (const std::string& line : lines) text += shortened(line, screen_columns) + '\n';
  return text;
}

}  // namespace weir::cli::reports
