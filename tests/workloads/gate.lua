-- mix.lua's work, with a tenth of the time in utf8.len, which is the C function utflen. Usage: lua gate.lua ROUNDS BYTES [RARE_BYTES]
-- Each call of it reads BYTES bytes, but for one call in 2,000, which reads RARE_BYTES more.
local rounds, bytes, rare_bytes = tonumber(arg[1]), tonumber(arg[2]), tonumber(arg[3] or 0)
local text = string.rep(string.rep("x", 1 << 12), 1 << 12)

local function fibonacci(n)
    if n < 2 then return n end
    return fibonacci(n - 1) + fibonacci(n - 2)
end

local sum, state, calls = 0, 1, 0
for _ = 1, rounds do
    local words = {}
    for i = 1, 2000 do
        state = (state * 1103515245 + 12345) % 2147483648
        words[i] = string.format("%x-%d", state, i)
        if i % 20 == 0 then
            calls = calls + 1
            sum = sum + utf8.len(text, 1, calls % 2000 == 0 and bytes + rare_bytes or bytes)
        end
    end
    table.sort(words)
    sum = sum + #table.concat(words, " "):gsub("%d+", "#") + fibonacci(20)
end
print(sum)
