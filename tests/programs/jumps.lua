-- Errors and yields, which Lua makes with longjmp, from under C functions of every kind.
-- Usage: lua jumps.lua ROUNDS [FIRST_ROUND_TO_SAMPLE]
local sample = function() end

local function nested(depth)
    if depth == 0 then sample(); error("deep") end
    local _, message = pcall(nested, depth - 1)
    sample()
    if depth % 2 == 0 then error(message) end
end

local producer = coroutine.wrap(function()
    while true do
        pcall(function() coroutine.yield(1); sample(); error("inside") end)
        coroutine.yield(2)
    end
end)

local sum = 0
for round = 1, tonumber(arg[1]) do
    if round == tonumber(arg[2] or 1) then sample = _G.sample end
    sum = sum + (pcall(error) and 0 or 1) + producer()
    pcall(nested, round % 4)
    pcall(table.sort, { 3, 1, 2 }, function() sample(); error("in sort") end)
    xpcall(string.gsub, sample, "abc", "b", function() error("in gsub") end)
    sample()
end
print(sum)
