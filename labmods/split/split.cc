#include <weir/module.hpp>

namespace weir::labmods {

/// Cuts large reads and writes into parts, so that a scheduler further down can interleave other requests.
struct Split {
  static constexpr auto name = "split";
  static constexpr auto help = "Cuts large reads and writes into parts";
  static constexpr auto takes = Kind::block | Kind::file;
  /// The most parts of one request that are in flight at a time.
  static constexpr uint32_t most_parts = 128;

  struct Options {
    Located<Bytes> size{128_KiB};
    static constexpr auto fields = std::tuple{field("size", &Options::size, "The largest part; a multiple of 512 B")};
  };

  struct Scratch {
    Split* module;
    Request* whole;
    uint64_t sent;
    /// The number of bytes before the first byte that was not transferred.
    uint64_t moved;
    int32_t error;
    uint32_t outstanding;
  };

  static Result<> configure(const Options& wanted, Setup& /*setup*/) {
    if (wanted.size.value > 0_B && wanted.size.value.count % 512 == 0) return {};
    return bad_input(wanted.size.where, "the size of a part is a multiple of 512 B");
  }
  static bool accepts(const Options& /*options*/) { return true; }

  Result<> start(Executor& given) {
    executor = &given;
    return {};
  }

  void activate(const Options& options, Context& /*context*/, const std::map<std::string, ChannelId>& /*channels*/) {
    const uint64_t alignment = executor->device().alignment.count;
    part_size = std::max(alignment, options.size.value.count / alignment * alignment);
  }

  /// A request that only asks permission is not cut, even if it shows its data: the caller makes that call whole.
  Verdict submit(Request& request, Context& context) {
    if (request.asks_permission || !moves_data(request.op) || request.data.size() <= part_size) return forward();
    // Refuse the whole request, as the device would, and not just the parts that lie outside the device.
    if (request.kind == Kind::block) {
      Geometry device = executor->device();
      device.largest_request = request.size;
      if (const int error = device.size > 0_B ? device.check(request) : 0; error != 0) return done(error);
    }
    auto& scratch = context.scratch<Scratch>();
    scratch = {this, &request, 0, request.data.size(), 0, 0};
    send_parts(scratch);
    return hold();
  }

  void send_parts(Scratch& scratch) const {
    const Request& whole = *scratch.whole;
    for (; scratch.error == 0 && scratch.sent < scratch.moved && scratch.outstanding < most_parts;
         ++scratch.outstanding) {
      Request part = whole;
      part.data = whole.data.subspan(scratch.sent, std::min(part_size, whole.data.size() - scratch.sent));
      part.size = {part.data.size()};
      part.offset += scratch.sent;
      scratch.sent += part.data.size();
      executor->send(part, {.reply = on_reply, .argument = &scratch, .cause = &whole, .is_part = true});
    }
    if (scratch.outstanding > 0) return;
    executor->release(*scratch.whole, done(scratch.error != 0 ? scratch.error : static_cast<int64_t>(scratch.moved)));
  }

  static void on_reply(void* argument, const Request& part) {
    Scratch& scratch = *static_cast<Scratch*>(argument);
    --scratch.outstanding;
    if (part.result < 0) {
      if (scratch.error == 0) scratch.error = static_cast<int32_t>(part.result);
    } else if (const auto moved = static_cast<uint64_t>(part.result); moved < part.size.count) {
      scratch.moved = std::min(scratch.moved, part.offset - scratch.whole->offset + moved);
    }
    scratch.module->send_parts(scratch);
  }

  Executor* executor = nullptr;
  uint64_t part_size = UINT64_MAX;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Split)
