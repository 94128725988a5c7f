#include <filesystem>

#include "base/json.hpp"
#include "tools/weir/policy/files.hpp"
#include "tools/weir/reference/reference.hpp"

namespace weir::cli {
namespace {

Result<int> generate(const Arguments& arguments) {
  const auto json = [](const Value& schema) { return to_json(schema, JsonStyle::pretty) + '\n'; };
  std::map<std::string, std::string> files{{"man/man1/weir.1", overview_man_page()},
                                           {"man/man8/mount.labstack.8", mount_labstack_man_page()},
                                           {"bash-completion/completions/weir", bash_completion()},
                                           {"zsh/vendor-completions/_weir", zsh_completion()},
                                           {"fish/vendor_completions.d/weir.fish", fish_completion()},
                                           {"weir/schemas/stack.json", json(stack_file_schema())},
                                           {"weir/schemas/policy.json", json(policy_file_schema())},
                                           {"weir/schemas/workload.json", json(workload_file_schema())}};
  for (const auto& [name, command] : commands()) files["man/man1/weir-" + name + ".1"] = man_page_of(command);
  for (const auto& [name, text] : files) {
    const std::filesystem::path path = std::filesystem::path{*arguments.value("DIR")} / name;
    std::error_code reported_by_the_write;
    std::filesystem::create_directories(path.parent_path(), reported_by_the_write);
    WEIR_TRY(write_text(path, text));
  }
  return 0;
}

const Registration registration{{
    .name = "generate",
    .summary = "Write the man pages, the shell completions and the files' JSON Schemas",
    .example = "weir generate ~/.local/share",
    .operands = {{"DIR", "A directory that is laid out as /usr/share is"}},
    .run = generate,
}};

}  // namespace
}  // namespace weir::cli
