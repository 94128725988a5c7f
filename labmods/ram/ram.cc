#include <weir/device.hpp>
#include <weir/module.hpp>

namespace weir::labmods {

struct Ram {
  static constexpr auto name = "ram";
  static constexpr auto help = "A block device in the runtime's memory, lost when it is unmounted";
  static constexpr auto takes = Kind::block;
  static constexpr auto role = Role::driver;

  /// Of a SavedState that holds an address. No other module of this name would choose the number.
  static constexpr uint32_t address_version = 0x52414d31;

  struct Options {
    Located<Bytes> size;
    static constexpr auto fields = std::tuple{required_field("size", &Options::size, "The device's size")};
  };

  static Result<> configure(const Options& wanted, Setup& /*setup*/) { return MemoryDevice::check_size(wanted.size); }
  /// After a change that failed, the device keeps any room that it was given, since a store may have grown into it.
  Result<> start(Executor& /*executor*/) {
    if (options.size.value > memory->size()) WEIR_TRY(memory->resize(options.size.value));
    size = std::exchange(is_successor, false) ? options.size.value : memory->size();
    return {};
  }
  /// Memory is given up only now, when no module has refused the smaller size.
  void activate(const Options& /*options*/, Context& /*context*/,
                const std::map<std::string, ChannelId>& /*channels*/) const {
    std::ignore = memory->resize(size);
  }
  [[nodiscard]] Geometry geometry() const { return {.size = size}; }

  /// The instance with a new `size` shares the memory. The earlier instance lives until the change has ended.
  [[nodiscard]] SavedState save() const { return {address_version, std::to_string(reinterpret_cast<uintptr_t>(this))}; }
  Result<> restore(const SavedState& state) {
    is_successor = state.version == address_version;
    if (is_successor) memory = reinterpret_cast<const Ram*>(std::stoull(state.bytes))->memory;
    return {};
  }

  Verdict submit(Request& request, Context& /*context*/) const {
    if (const int error = geometry().check(request); error != 0) return done(error);
    return request.size > MemoryDevice::largest_quick_copy ? compute() : work(request);
  }
  [[nodiscard]] Verdict work(const Request& request) const { return done(memory->carry_out(request)); }

  Options options;
  std::shared_ptr<MemoryDevice> memory = std::make_shared<MemoryDevice>();
  Bytes size{};
  bool is_successor = false;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Ram)
