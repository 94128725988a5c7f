#include <weir/text.hpp>

#include "controller/cluster/tls.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

Result<int> make(const Arguments& arguments) {
  const std::vector<std::string> nodes =
      arguments.has("--node") ? arguments.values("--node") : std::vector<std::string>{"node"};
  const std::vector<std::string> made = WEIR_TRY(controller::make_certificates(*arguments.value("DIR"), nodes));
  for (const std::string& folder : made) print(printable(folder) + '\n');
  if (made.empty()) say("all of them are there already");
  return 0;
}

const Registration registration{{
    .name = "certificates",
    .summary = "Make the certificates by which a controller and its daemons know each other",
    .example = "weir certificates certs\nweir certificates certs --node n17 --node n18",
    .options = {{"--node", "NAME", "Make DIR/NAME for one node, instead of DIR/node for all", true}},
    .operands = {{"DIR", "Gets the authority, unless it has one, and DIR/controller"}},
    .run = make,
}};

}  // namespace
}  // namespace weir::cli
