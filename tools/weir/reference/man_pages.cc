#include <fmt/core.h>

#include "tools/weir/command_line.hpp"
#include "tools/weir/reference/reference.hpp"

namespace weir::cli {
namespace {

/// Lines that roff prints as they are.
std::string literal(std::string_view text) {
  std::string lines = "\\&";
  for (const char letter : text) {
    switch (letter) {
      case '\\': lines += "\\e"; break;
      case '-': lines += "\\-"; break;
      case '\'': lines += "\\(aq"; break;
      case '`': lines += "\\(ga"; break;
      case '\n': lines += "\n\\&"; break;
      default: lines += letter;
    }
  }
  return lines + '\n';
}

std::string heading(const std::string& name, const std::string& summary, const std::string& usage, char section = '1') {
  return fmt::format(
      ".TH {0} {1} \"\" \"Weir {2}\" \"Weir Manual\"\n.ad l\n.nh\n.SH NAME\n{0} \\- {3}.SH SYNOPSIS\n{4}", name,
      section, WEIR_VERSION, literal(summary).substr(2), literal(usage));
}

std::string entry(const std::string& term, const std::string& meaning) {
  return fmt::format(".TP\n.B {}{}", literal(term), literal(meaning + '.'));
}

std::string examples(std::string_view commands) { return fmt::format(".SH EXAMPLES\n.nf\n{}.fi\n", literal(commands)); }

std::string statuses(const Command& command) {
  std::map<std::string, std::string> meanings;
  const auto add = [&](const std::string& status, const char* meaning) {
    std::string& all = meanings[status];
    all.append(all.empty() ? "" : ". ").append(meaning);
  };
  add(std::to_string(command.usage_status), "Wrong usage, or a bad file");
  for (const auto& [status, meaning] : command.other_statuses) add(status, meaning);
  add(std::to_string(command.failure_status), "Any other failure of Weir's");
  std::string text = ".SH EXIT STATUS\n";
  for (const auto& [status, meaning] : meanings) text += entry(status, meaning);
  return text;
}

std::string options_and_statuses(const Command& command) {
  std::string text = command.operands.empty() && command.options.empty() ? "" : ".SH OPTIONS\n";
  for (const Operand& operand : command.operands) text += entry(operand.name, operand.help);
  for (const Option& option : command.options) text += entry(usage_of(option), help_of(option));
  return text + statuses(command);
}

}  // namespace

std::string overview_man_page() {
  std::string page = heading("weir", "Hold unmodified programs to I/O limits and guarantees", "weir COMMAND [OPTIONS]");
  page += ".SH COMMANDS\n";
  for (const auto& [name, command] : commands()) page += entry("weir-" + name + "(1)", command.summary);
  page += ".SH ENVIRONMENT\n" + entry("WEIR_DIR", "The daemon's directory");
  page += entry("WEIR_JOB, WEIR_ACCOUNT, WEIR_CONTEXT", "What a program says of itself, for rules to match");
  page += entry("WEIR_MODULE_PATH", "Directories with modules from outside");
  page += entry("WEIR_TIMEOUT", "How long a program waits for a daemon that shows no sign of life");
  return fmt::format("{}{}.SH SEE ALSO\n{}", page, examples("weir run --read 50MiB/s -- tar cf backup.tar /srv/data"),
                     literal("The manual, in share/doc/weir of the installed tree."));
}

std::string man_page_of(const Command& command) {
  return fmt::format("{}{}{}.SH SEE ALSO\n.BR weir (1)\n",
                     heading(std::string{"weir-"} + command.name, command.summary, usage_of(command)),
                     options_and_statuses(command), examples(command.example));
}

std::string mount_labstack_man_page() {
  const Command& mount = commands().at("mount");
  return fmt::format(
      "{}.SH DESCRIPTION\n{}{}{}.SH SEE ALSO\n.BR weir (1),\n.BR weir\\-mount (1),\n.BR weir\\-unmount (1)\n",
      heading("mount.labstack", mount.summary, "mount.labstack [OPTIONS] FILE", '8'),
      literal("It is `weir mount` by another name. The file says where its stack is mounted, so it takes no mount "
              "point, and is not for mount(8) or /etc/fstab to call."),
      options_and_statuses(mount), examples("mount.labstack tenants"));
}

}  // namespace weir::cli
