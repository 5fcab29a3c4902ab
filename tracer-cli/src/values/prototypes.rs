//! The prototypes of common functions of the C library, which is seldom installed with its debug information.

use tracer_rt::recipe::register::{ARGUMENTS, RAX};

use super::libc_names;
use crate::binary::Binary;
use crate::binary::types::{Declaration, Home, Meaning, Piece, Scalar, Shape, Structure, Type, Variable};
use crate::trace::RESULT_NAME;

/// How much of the data that is read or written is shown.
pub const MAX_BUFFER_BYTES: u16 = 64;

/// Each line has names, parameters and a result, and `!` if that result tells of a failure.
///
/// A `data` pointer is followed by its length. So is a `filled` one, which gets as many bytes as the result says.
const PROTOTYPES: &str = "
    malloc valloc(size: size) pointer!
    calloc(count: size, size: size) pointer!
    realloc(pointer: pointer, size: size) pointer!
    reallocarray(pointer: pointer, count: size, size: size) pointer!
    aligned_alloc memalign(alignment: size, size: size) pointer!
    posix_memalign(result: pointer, alignment: size, size: size) error
    free(pointer: pointer)
    mmap(address: pointer, length: size, protection: protection, flags: map_flags, fd: int, offset: long) mapping!
    munmap(address: pointer, length: size) int!
    mprotect(address: pointer, length: size, protection: protection) int!
    madvise(address: pointer, length: size, advice: advice) int!
    open(path: string, flags: open_flags, mode: mode) int!
    openat(dirfd: dirfd, path: string, flags: open_flags, mode: mode) int!
    creat mkdir chmod(path: string, mode: mode) int!
    close dup fsync fdatasync syncfs(fd: int) int!
    dup2(fd: int, new_fd: int) int!
    read(fd: int, buf: filled, count: size) long!
    write(fd: int, buf: data, count: size) long!
    pread(fd: int, buf: filled, count: size, offset: long) long!
    pwrite(fd: int, buf: data, count: size, offset: long) long!
    readv writev(fd: int, iov: pointer, count: int) long!
    sendfile(out_fd: int, in_fd: int, offset: pointer, count: size) long!
    lseek(fd: int, offset: long, whence: whence) long!
    ftruncate(fd: int, length: long) int!
    fcntl(fd: int, command: fcntl) int!
    ioctl(fd: int, request: size) int!
    flock(fd: int, operation: int) int!
    stat lstat(path: string, status: pointer) int!
    fstat(fd: int, status: pointer) int!
    fstatat(dirfd: dirfd, path: string, status: pointer, flags: int) int!
    access(path: string, mode: access) int!
    unlink rmdir chdir remove(path: string) int!
    unlinkat(dirfd: dirfd, path: string, flags: int) int!
    rename link symlink(from: string, to: string) int!
    readlink(path: string, buf: filled, size: size) long!
    realpath(path: string, resolved: pointer) string!
    getcwd(buf: pointer, size: size) string!
    opendir(path: string) pointer!
    fopen(path: string, mode: string) pointer!
    fclose fflush(stream: pointer) int!
    fread fwrite(buf: pointer, size: size, count: size, stream: pointer) size
    fgets(buf: pointer, size: int, stream: pointer) string
    fputs(text: string, stream: pointer) int
    puts(text: string) int
    printf(format: string) int
    fprintf(stream: pointer, format: string) int
    snprintf(buf: pointer, size: size, format: string) int
    pipe(fds: pointer) int!
    socket(domain: domain, type: socket_type, protocol: int) int!
    socketpair(domain: domain, type: socket_type, protocol: int, fds: pointer) int!
    connect bind(fd: int, address: pointer, length: int) int!
    listen(fd: int, backlog: int) int!
    accept(fd: int, address: pointer, length: pointer) int!
    accept4(fd: int, address: pointer, length: pointer, flags: int) int!
    shutdown(fd: int, how: shutdown) int!
    send sendto(fd: int, buf: data, length: size, flags: message_flags) long!
    recv recvfrom(fd: int, buf: filled, length: size, flags: message_flags) long!
    sendmsg recvmsg(fd: int, message: pointer, flags: message_flags) long!
    getaddrinfo(node: string, service: string, hints: pointer, result: pointer) int
    poll(fds: pointer, count: size, timeout_ms: int) int!
    select(count: int, readable: pointer, writable: pointer, exceptional: pointer, timeout: pointer) int!
    epoll_wait(epfd: int, events: pointer, max_events: int, timeout_ms: int) int!
    epoll_ctl(epfd: int, operation: epoll_operation, fd: int, event: pointer) int!
    sleep(seconds: uint) uint
    usleep(microseconds: uint) int!
    nanosleep(duration: pointer, remaining: pointer) int!
    fork() int!
    execve execv execvp(path: string, argv: pointer) int!
    system(command: string) int
    wait(status: pointer) int!
    waitpid(pid: int, status: pointer, options: wait_options) int!
    kill(pid: int, signal: signal) int!
    exit _exit(status: int)
    getenv(name: string) string
    setenv(name: string, value: string, overwrite: int) int!
    dlopen(path: string, flags: int) pointer
    dlsym(handle: pointer, name: string) pointer
    pthread_create(thread: pointer, attributes: pointer, start: function, argument: pointer) error
    pthread_join(thread: pointer, result: pointer) error
    pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock(mutex: pointer) error
    pthread_cond_wait(condition: pointer, mutex: pointer) error
    pthread_cond_signal pthread_cond_broadcast(condition: pointer) error
    qsort(base: pointer, count: size, size: size, compare: function)
    memcpy memmove(to: pointer, from: pointer, count: size) pointer
    memset(to: pointer, byte: int, count: size) pointer
    memcmp(first: pointer, second: pointer, count: size) int
    strlen(text: string) size
    strdup(text: string) pointer!
    strcmp strcasecmp(first: string, second: string) int
    atoi(text: string) int
";

pub struct Prototype {
    /// The name and the type of each.
    parameters: Vec<(&'static str, &'static str)>,
    result: &'static str,
    pub fails_with: Option<i64>,
}

impl Prototype {
    /// The C library's own debug information would not tell of `errno`. Another library, such as an allocator, is taken to
    /// mean the same by a name that it exports, unless it `is_declared` there.
    pub fn of(binary: &Binary, address: u64, is_declared: bool) -> Option<Prototype> {
        let image = &binary.image;
        let is_c_library = image.file.export("__libc_start_main").is_some()
            || (image.defines("__libc_start_main") && !is_declared);
        let aliases = image.symbols_at(address).iter().map(|symbol| &*symbol.name);
        aliases.chain(binary.names(address, true)).find_map(|name| {
            let prototype = Prototype::named(name.strip_suffix("64").unwrap_or(name))?;
            (is_c_library || (!is_declared && image.file.export(name) == Some(address))).then_some(prototype)
        })
    }

    fn named(name: &str) -> Option<Prototype> {
        let mut lines = PROTOTYPES.lines().filter_map(|line| line.split_once('('));
        let (parameters, result) =
            lines.find(|(names, _)| names.split_whitespace().any(|it| it == name))?.1.split_once(')')?;
        let fails_with = match result.trim() {
            "pointer!" | "string!" => Some(0),
            other => other.ends_with('!').then_some(-1),
        };
        let parameters = parameters.split(", ").filter_map(|parameter| parameter.split_once(": ")).collect();
        Some(Prototype { parameters, result: result.trim().trim_end_matches('!'), fails_with })
    }

    pub fn declaration(&self) -> Declaration<'static> {
        let word = |offset, register| Piece { offset, bytes: 8, home: Home::Register(register) };
        let parameter = |(index, &(name, kind)): (usize, &(&str, &str))| {
            let mut pieces = vec![word(0, ARGUMENTS[index])];
            pieces.extend((kind == "data").then(|| word(8, ARGUMENTS[index + 1])));
            Variable { name: name.into(), kind: Type::of(shape_of(kind)), pieces }
        };
        let result = Variable {
            name: RESULT_NAME.into(),
            kind: Type::of(shape_of(self.result)),
            pieces: vec![word(0, RAX)],
        };
        Declaration {
            parameters: self.parameters.iter().enumerate().map(parameter).collect(),
            result: (!self.result.is_empty()).then_some(result),
        }
    }

    /// Its name and its position.
    pub fn filled_buffer(&self) -> Option<(&'static str, usize)> {
        let position = self.parameters.iter().position(|(_, kind)| *kind == "filled")?;
        Some((self.parameters[position].0, position))
    }
}

/// Whether the function at `address` is one that a `vfork` child ends with.
pub fn replaces_process(binary: &Binary, address: u64) -> bool {
    const NAMES: [&str; 9] =
        ["_exit", "execl", "execle", "execlp", "execv", "execve", "execveat", "execvp", "execvpe"];
    binary.image.symbols_at(address).iter().any(|symbol| NAMES.contains(&&*symbol.name))
}

fn shape_of(kind: &str) -> Shape<'static> {
    let character = Type::of(Shape::Scalar(Scalar::CHAR));
    let special = |meaning| Shape::Scalar(Scalar { bytes: 4, meaning });
    match kind {
        "int" => Shape::Scalar(Scalar::integer(4, true)),
        "uint" => Shape::Scalar(Scalar::integer(4, false)),
        "long" => Shape::Scalar(Scalar::integer(8, true)),
        "size" => Shape::Scalar(Scalar::integer(8, false)),
        "string" => Shape::Pointer(character),
        "function" => Shape::Pointer(Type::of(Shape::Function)),
        "pointer" | "mapping" | "filled" => Shape::Pointer(Type::of(Shape::Void)),
        "data" => {
            let whole = Structure { name: "buffer".into(), bytes: 16, members: Vec::new() };
            Shape::Sequence { pointer: 0, count: 8, element: character, whole }
        }
        "error" => special(Meaning::Errno),
        "mode" => special(Meaning::FileMode),
        "open_flags" => special(Meaning::OpenFlags),
        _ => libc_names::meaning(kind).map_or(Shape::Opaque, special),
    }
}

#[cfg(test)]
#[test]
fn every_prototype_has_known_types() {
    for names in PROTOTYPES.lines().filter_map(|line| Some(line.split_once('(')?.0)) {
        let Declaration { parameters, result } =
            Prototype::named(names.split_whitespace().next().unwrap()).unwrap().declaration();
        assert!(
            parameters.iter().chain(&result).all(|it| !matches!(it.kind.shape(), Shape::Opaque)),
            "{names}"
        );
    }
    assert_eq!(Prototype::named("read").unwrap().filled_buffer(), Some(("buf", 1)));
}
