#include "base/fields.hpp"
#include "base/messages.hpp"
#include "base/names.hpp"
#include "base/rpc_client.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

Result<int> unmount(const Arguments& arguments) {
  const MountName name = WEIR_TRY(parse_mount_name(*arguments.value("NAME")));
  const Value params = Value::map({{"stack", name.text()}, {"force", arguments.has("--force")}});
  const Value answer = WEIR_TRY(control::call_daemon("unmount", params));
  for (const Value& warning : items_at(answer, "warnings")) say(fmt::format("warning: {}", printable(warning.text)));
  return 0;
}

const Registration registration{{
    .name = "unmount",
    .summary = "Take a stack out of the daemon's namespace",
    .example = "weir unmount fs::/data",
    .options = {{"--force", nullptr, "Even if programs are using data that the stack owns; their requests fail"}},
    .operands = {{"NAME", "The stack's name, as `weir ls` prints it"}},
    .run = unmount,
}};

}  // namespace
}  // namespace weir::cli
