-- Calls, tables, strings and sorting. Usage: lua mix.lua ROUNDS
local function fibonacci(n)
    if n < 2 then return n end
    return fibonacci(n - 1) + fibonacci(n - 2)
end

local sum, state = 0, 1
for _ = 1, tonumber(arg[1]) do
    local words = {}
    for i = 1, 2000 do
        state = (state * 1103515245 + 12345) % 2147483648
        words[i] = string.format("%x-%d", state, i)
    end
    table.sort(words)
    sum = sum + #table.concat(words, " "):gsub("%d+", "#") + fibonacci(20)
end
print(sum)
