// What is enforced for a sandbox.

import { get, watch } from "./api.js";
import { empty, fill, h, problem, table, word } from "./dom.js";

const RULES = { rules: "Rules", overruled: "Overruled", ceiling: "The administrator's ceiling" };

const PLACES = {
  readable: "It can read",
  toolchains: "Toolchains",
  private: "Its own",
  hidden: "Hidden",
  guarded: "Guarded",
  variables: "Variables from the host",
};

export function showPolicy(body, { path, signal }) {
  const rule = ({ key, value, source, file, line }) => [h("code", key), h("code", word(`${value ?? ""}`)), file ? `${word(file)}:${line}` : source];
  const draw = (policy) => {
    const rules = ([key, title]) => policy[key].length && [h("h2", title), table(["Key", "Value", "From"], policy[key].map(rule))];
    const places = ([key, title]) => policy[key]?.length && [h("h2", title), h("p.places", policy[key].map((it) => h("code", word(it))))];
    fill(body, !policy.rules.length && empty(`It has the defaults of the profile "${policy.profile}".`), Object.entries(RULES).map(rules), Object.entries(PLACES).map(places));
  };
  watch(signal, () => get(`${path}/policy`, signal), draw, (error) => fill(body, problem(error)));
}
