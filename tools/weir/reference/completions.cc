#include <fmt/core.h>

#include "tools/weir/reference/reference.hpp"

namespace weir::cli {
namespace {

std::string with_backslashes(std::string_view text, std::string_view before) {
  std::string escaped;
  for (const char letter : text) {
    if (before.find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string in_double_quotes(std::string_view text) { return '"' + with_backslashes(text, "\"$`\\") + '"'; }

bool has_operand(const Command& command, std::string_view name) {
  return std::ranges::any_of(command.operands, [&](const Operand& operand) { return operand.name == name; });
}

const char* first_choices(const Command& command) {
  return command.operands.empty() ? nullptr : command.operands.front().choices;
}

constexpr auto list_stacks = "weir ls 2>/dev/null | grep -oE '^(fs|kv|blk)::[^ ]*'";

}  // namespace

std::string bash_completion() {
  std::string names;
  std::string cases;
  std::string choices;
  const auto offer_after = [&](const std::string& name, const char* previous, const char* words) {
    if (words != nullptr) choices += fmt::format("    '{} {}') options='{}' ;;\n", name, previous, words);
  };
  for (const auto& [name, command] : commands()) {
    names += name + ' ';
    offer_after(name, command.name, first_choices(command));
    for (const Option& option : command.options) offer_after(name, option.name, option.choices);
    cases += fmt::format("    {}) options='--help", name);
    for (const Option& option : command.options) cases += fmt::format(" {}", option.name);
    cases += has_operand(command, "NAME") ? "' takes_stack=1 ;;\n" : "' ;;\n";
  }
  std::string script = R"script(# shellcheck shell=bash
_weir() {
  local typed=${COMP_LINE:0:COMP_POINT} options='' takes_stack='' index
  local word=${typed##*[[:space:]]}
  for ((index = 2; index < COMP_CWORD; index++)); do
    [[ ${COMP_WORDS[index]} == -- ]] || continue
    if declare -F _command_offset >/dev/null; then
      _command_offset $((index + 1))
    elif ((index + 1 == COMP_CWORD)); then
      mapfile -t COMPREPLY < <(compgen -c -- "$word")
    fi
    return
  done
  case ${COMP_WORDS[1]} in
)script";
  script += fmt::format(R"script({}  esac
  if ((COMP_CWORD == 1)); then
    options='{}--help --version'
  elif [[ $word != -* ]]; then
    options=${{takes_stack:+$({})}}
  fi
  [[ $word == -* ]] || case "${{COMP_WORDS[1]}} $3" in
{})script",
                        cases, names, list_stacks, choices);
  return script += R"script(  esac
  mapfile -t COMPREPLY < <(compgen -W "$(tr -cd '[:alnum:] \n:/._-' <<<"$options")" -- "$word")
  # Readline replaces only what follows the last colon.
  COMPREPLY=("${COMPREPLY[@]#"${word%"$2"}"}")
}
complete -o default -F _weir weir
)script";
}

std::string zsh_completion() {
  std::string names;
  std::string cases;
  for (const auto& [name, command] : commands()) {
    names += fmt::format("    {}\n", in_double_quotes(name + ':' + command.summary));
    cases += fmt::format("  {}) _arguments -S", name);
    for (const Option& option : command.options) {
      const std::string offer = option.choices == nullptr ? "_files" : fmt::format("({})", option.choices);
      const std::string value = option.value == nullptr ? "" : ':' + with_backslashes(option.value, ":") + ':' + offer;
      cases += ' ' + in_double_quotes(fmt::format("{}{}[{}]{}", option.repeats ? "*" : "", option.name,
                                                  with_backslashes(option.help, "[]"), value));
    }
    if (const char* words = first_choices(command)) cases += fmt::format(" '1:action:({})'", words);
    if (has_operand(command, "CMD")) {
      cases += " '*::command:_normal' ;;\n";
    } else {
      cases += has_operand(command, "NAME") ? " '*:stack:_weir_stacks' ;;\n" : " '*:file:_files' ;;\n";
    }
  }
  return fmt::format(
      "#compdef weir\n_weir_stacks() {{ compadd -- ${{(f)\"$({})\"}} || _files }}\n"
      "if ((CURRENT == 2)); then\n  local -a names=(\n{}"
      "  )\n  _describe command names\n  return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in\n{}esac\n",
      list_stacks, names, cases);
}

std::string fish_completion() {
  const auto described = [](const char* help) { return " -d '" + with_backslashes(help, "'\\") + "'\n"; };
  std::string script = R"script(function __weir_command_is
  set -l words (commandline -opc)
  test "$words[2]" = $argv[1]; and not contains -- -- $words
end
function __weir_complete_program
  set -l words (commandline -opc)
  set -e words[1..(contains -i -- -- $words)]
  set -l line (string escape -- $words) (commandline -ct)
  complete --do-complete="$line"
end
complete -c weir -n 'contains -- -- (commandline -opc)' -f -a '(__weir_complete_program)'
)script";
  for (const auto& [name, command] : commands()) {
    script += "complete -c weir -n __fish_use_subcommand -f -a " + name + described(command.summary);
    const std::string within = fmt::format("complete -c weir -n '__weir_command_is {}'", name);
    for (const Option& option : command.options) {
      script += fmt::format("{} -l {}{}", within, option.name + 2, option.value != nullptr ? " -r" : "");
      if (option.choices != nullptr) script += fmt::format(" -f -a '{}'", option.choices);
      script += described(option.help);
    }
    if (const char* words = first_choices(command)) {
      script += fmt::format("{} -n 'test (count (commandline -opc)) = 2' -f -a '{}'\n", within, words);
    }
    if (has_operand(command, "NAME")) script += fmt::format("{} -a \"({})\"\n", within, list_stacks);
  }
  return script;
}

}  // namespace weir::cli
