// Writes page.js and page.css into the current folder.
import { build } from 'esbuild';

const resolveAsScenesDoes = {
  name: 'resolve-as-scenes-does',
  setup(bundler) {
    const required = (path, resolveDir) => bundler.resolve(path, { kind: 'require-call', resolveDir });
    // @grafana/scenes is CommonJS. An `import` would get a second copy of each library that it uses.
    bundler.onResolve({ filter: /^@grafana\/\w+$/ }, ({ path, kind, resolveDir }) =>
      kind === 'import-statement' ? required(path, resolveDir) : undefined,
    );
    // It asks for these with no extension, which @grafana/schema's `exports` do not allow.
    bundler.onResolve({ filter: /^@grafana\/schema\/.*\.gen$/ }, ({ path, resolveDir }) =>
      required(`${path}.js`, resolveDir),
    );
  },
};

await build({
  entryPoints: ['page.jsx'],
  outdir: '.',
  bundle: true,
  jsx: 'automatic',
  define: { global: 'window', 'process.env.NODE_ENV': '"production"' },
  loader: { '.woff': 'empty', '.woff2': 'dataurl' },
  // The code editor is large, and is loaded only on demand.
  external: ['monaco-editor'],
  plugins: [resolveAsScenesDoes],
  logLevel: 'error',
});
