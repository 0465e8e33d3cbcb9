// Makes one call of a user's function. The call comes as JSON on standard input: `args`, and either
// `body` and `parameters`, or `file` and `name`. With `options`, the file exports a provider's class.
// The result is written to the file that the first argument names.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const call = JSON.parse(readFileSync(0, "utf8"));

function finish(answer) {
  writeFileSync(process.argv[2], JSON.stringify(answer));
  process.exit(0); // the user's code may have left a timer or a socket open
}

async function load() {
  if (!call.file) {
    process.mainModule = { require: createRequire(`${process.cwd()}/`) };
    return new Function(...call.parameters, call.body);
  }
  const module = await import(pathToFileURL(call.file));
  const main = module.default?.default ?? module.default;
  const found = call.name ? (module[call.name] ?? module.default?.[call.name]) : main;
  if (typeof found !== "function") {
    throw new Error(`${call.file} exports no function ${call.name ?? ""}`);
  }
  if (call.options && found.prototype?.callApi) {
    const provider = new found(call.options);
    return provider.callApi.bind(provider);
  }
  return found;
}

const loaded = await load().catch((error) => finish({ unloadable: String(error) }));
try {
  finish({ result: await loaded(...call.args) });
} catch (error) {
  finish({ thrown: String(error) });
}
