// Grafana's types, as JSON must satisfy them. Its own Dashboard type leaves each panel's options open.
import type * as grafana from '@grafana/schema';
import type * as heatmap from '@grafana/schema/dist/esm/raw/composable/heatmap/panelcfg/x/HeatmapPanelCfg_types.gen';
import type * as stat from '@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen';
import type * as table from '@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen';
import type * as timeseries from '@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen';

// An enum's members become the strings that stand for them.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

type Standard = Omit<grafana.FieldConfig, 'custom'>;
type Property<T, Prefix extends string> = {
  [K in keyof T & string]-?: { id: `${Prefix}${K}`; value: T[K] };
}[keyof T & string];

// The package has no type for Prometheus's queries, so their own fields are listed here.
interface Query extends grafana.DataQuery {
  expr: string;
  legendFormat: string;
  instant: boolean;
  range: boolean;
  exemplar: boolean;
  format?: 'table' | 'heatmap';
}

// Nor for its annotations.
interface Annotation extends grafana.AnnotationQuery {
  expr: string;
  step: string;
  titleFormat: string;
  textFormat: string;
  tagKeys: string;
}

// Nor for the queries of Grafana's own data source.
interface Snapshot extends grafana.DataQuery {
  queryType: 'snapshot';
  snapshot: Array<{
    schema: {
      name: string;
      refId: string;
      meta: { dataTopic: grafana.DataTopic };
      fields: Array<{ name: string; type: 'time' | 'number' | 'string' }>;
    };
    data: { values: unknown[][] };
  }>;
}

type Panel<Options, Custom> = Json<
  Omit<grafana.Panel, 'options' | 'fieldConfig' | 'targets'> & {
    options?: Options;
    targets: Array<Query | Snapshot>;
    fieldConfig: {
      defaults: Standard & { custom?: Custom };
      overrides: Array<{
        matcher: grafana.MatcherConfig;
        properties: Array<Property<Standard, ''> | Property<Custom, 'custom.'>>;
      }>;
    };
  }
>;

export interface Kinds {
  dashboard: Json<Omit<grafana.Dashboard, 'annotations'> & { annotations: { list: Annotation[] } }>;
  row: Json<grafana.RowPanel>;
  heatmap: Panel<heatmap.Options, heatmap.FieldConfig>;
  stat: Panel<stat.Options, {}>;
  table: Panel<table.Options, table.FieldConfig>;
  timeseries: Panel<timeseries.Options, timeseries.FieldConfig>;
}
