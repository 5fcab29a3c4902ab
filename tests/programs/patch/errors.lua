-- Errors and yields, each of which is a longjmp.
local sum = 0
for i = 1, 200 do
    local _, value = pcall(function() error({ i }) end)
    local resume = coroutine.wrap(function() pcall(coroutine.yield, value[1]) return 1 end)
    sum = sum + resume() + resume()
end
print(sum)
