// NVRTC and modules. The "binary" that this NVRTC returns is the source, and g++ compiles all that
// have been loaded, together, when the first of them has to run.

struct Module {
  std::string source;
  int device, parameters = 0, most_threads = 1024;
  bool unloaded = false;
  void (*entry)(const uint64_t*) = nullptr;
  char *image, *shared, *shared_end;
};

std::vector<Module*> uncompiled;

std::string own_path() {
  Dl_info info;
  dladdr((void*)&own_path, &info);
  return info.dli_fname;
}

void compile_modules() {
  const std::string last_line = "#endif  // FERRAX_PRELUDE\n";
  std::string prelude, text;
  for (size_t at = 0; at < uncompiled.size(); at++) {
    const std::string &source = uncompiled[at]->source, number = std::to_string(at);
    const size_t found = source.find(last_line), body = found == source.npos ? 0 : found + last_line.size();
    if (body) prelude = source.substr(0, body);
    text += "#define kernel kernel" + number + "\nnamespace module" + number + " {\n" + source.substr(body);
    text += "\nextern \"C\" UNCHECKED void entry" + number + "(const unsigned long long* words) { kernel(";
    for (int word = 0; word < uncompiled[at]->parameters; word++) {
      text += (word ? ", Parameter{words[" : "Parameter{words[") + std::to_string(word) + "]}";
    }
    text += "); }\n}\n#undef kernel\n";
  }
  text = "#include \"device.h\"\n" + prelude + text;
  const std::string own = own_path(), folder = own.substr(0, own.rfind('/'));
  const std::string stem = folder + "/kernels-" + std::to_string(std::hash<std::string>()(text));
  const std::string draft = stem + "-" + std::to_string(getpid());
  if (access((stem + ".so").c_str(), R_OK)) {
    FILE* file = fopen((draft + ".cpp").c_str(), "w");
    fputs(text.c_str(), file), fclose(file);
    // A "unique" variable would be shared with its namesake in another batch.
    const std::string command =
        "g++ -std=c++17 -w -pipe -fPIC -shared -nostdlib -fno-exceptions -fno-asynchronous-unwind-tables "
        "-fno-gnu-unique -ffp-contract=off -fsanitize=thread --param tsan-instrument-func-entry-exit=0 "
        "-Wl,-Bsymbolic '" +
        draft + ".cpp' '" + own + "' -lgcc -o '" + draft + "'";
    if (system(command.c_str())) return report("g++ refused " + draft + ".cpp");
    rename(draft.c_str(), (stem + ".so").c_str()), rename((draft + ".cpp").c_str(), (stem + ".cpp").c_str());
  }
  void* library = dlopen((stem + ".so").c_str(), RTLD_NOW);
  if (!library) return report(dlerror());
  auto shared = (char* (*)(bool))dlsym(library, "shared_memory");
  Dl_info info;
  dladdr((void*)shared, &info);
  for (size_t at = 0; at < uncompiled.size(); at++) {
    Module& module = *uncompiled[at];
    module.entry = (void (*)(const uint64_t*))dlsym(library, ("entry" + std::to_string(at)).c_str());
    module.image = (char*)info.dli_fbase, module.shared = shared(false), module.shared_end = shared(true);
  }
  uncompiled.clear();
}

void run_kernel(const Module& module, unsigned blocks, unsigned block_size, const uint64_t* words) {
  if (module.unloaded) report("a module was unloaded while its kernel was queued");
  running.entry = module.entry, running.words = words, running.device = module.device;
  running.image = module.image, running.shared = module.shared, running.shared_end = module.shared_end;
  running.shared_cells.resize(std::max(running.shared_cells.size(), size_t(module.shared_end - module.shared)));
  running.block_size = block_size, running.launch_first = running.block_first;
  for (running.block = 0; running.block < blocks && fault.empty(); running.block++) run_block();
}

struct Program { std::string source, log; };

API int nvrtcVersion(int* major, int* minor) { return *major = 12, *minor = setting("EMULATED_NVRTC_MINOR", 0), 0; }
API int nvrtcGetNumSupportedArchs(int* count) { return *count = 3, 0; }
API int nvrtcGetSupportedArchs(int* known) { return known[0] = 75, known[1] = 80, known[2] = 90, 0; }

API int nvrtcCreateProgram(Program** made, const char* source, const char*, int, const char**, const char**) {
  return *made = new Program{source}, 0;
}

API int nvrtcDestroyProgram(Program** program) { return delete *program, 0; }
API int nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, 0; }
API int nvrtcGetProgramLog(Program* program, char* log) { return strcpy(log, program->log.c_str()), 0; }
API int nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->source.size() + 1, 0; }
API int nvrtcGetCUBIN(Program* program, char* image) { return strcpy(image, program->source.c_str()), 0; }
API int nvrtcGetPTXSize(Program* program, size_t* size) { return count("PTX"), nvrtcGetCUBINSize(program, size); }
API int nvrtcGetPTX(Program* program, char* image) { return nvrtcGetCUBIN(program, image); }

// If REAL_NVRTC names NVIDIA's library, that has to make a cubin of the source for sm_80 and sm_90.
API int nvrtcCompileProgram(Program* program, int given, const char** options) {
  if (const int status = count("nvrtcCompileProgram")) return program->log = "as asked", status;
  if (!getenv("REAL_NVRTC")) return 0;
  static void* const real = dlopen(getenv("REAL_NVRTC"), RTLD_NOW);
  if (!real) return program->log = "cannot load REAL_NVRTC", 11;
#define REAL(name) ((decltype(&name))dlsym(real, #name))
  for (const char* architecture : {"--gpu-architecture=sm_80", "--gpu-architecture=sm_90"}) {
    std::vector<const char*> chosen(options, options + given);
    for (auto& option : chosen) option = strstr(option, "--gpu-architecture=") ? architecture : option;
    Program* other;
    size_t log_size, cubin_size = 0;
    REAL(nvrtcCreateProgram)(&other, program->source.c_str(), "kernel.cu", 0, nullptr, nullptr);
    const int status = REAL(nvrtcCompileProgram)(other, given, chosen.data());
    REAL(nvrtcGetProgramLogSize)(other, &log_size), program->log.resize(log_size);
    REAL(nvrtcGetProgramLog)(other, program->log.data());
    REAL(nvrtcGetCUBINSize)(other, &cubin_size), REAL(nvrtcDestroyProgram)(&other);
    if (status || !cubin_size) return status ? status : 11;
    count(architecture + strlen("--gpu-architecture="));
  }
  return 0;
}
