import type { ReactNode } from "react";
import { useParams, useSearchParams } from "react-router";
import { useT } from "../../language";
import { NotFound } from "../../shell/Gate";
import { ContactTest } from "./ContactTest";
import { Editor } from "./editing/Editor";
import { ListForm } from "./form/ListForm";
import { SchemaForm } from "./form/SchemaForm";
import { SectionList } from "./SectionList";
import { StageCard } from "./StageCard";
import { pathOf, sectionsOf } from "./sections";

export default function Setup(): ReactNode {
  const [t, params, [search]] = [useT(), useParams(), useSearchParams()];
  const section = sectionsOf(t).find(({ key }) => key === params.section);
  if (!section) return <NotFound />;
  const { key, stage } = section;
  if (params.name === undefined && !search.has("new")) return <SectionList key={key} section={section} />;
  return (
    <Editor
      section={key}
      name={params.name}
      blank={section.starters?.[search.get("new") ?? ""] ?? (key === "lists" ? [] : {})}
      maker={section.maker}
      newTitle={section.newTitle}
      listTitle={section.title}
      listPath={`/setup/${key}`}
      pathOf={(name) => pathOf(key, name)}
      form={(body, setBody) =>
        key === "lists" ? (
          <ListForm body={body} onChange={setBody} />
        ) : (
          <SchemaForm section={key} body={body} onChange={setBody} />
        )
      }
      aside={(_, definition) =>
        key === "contacts" ? (
          <ContactTest definition={definition} />
        ) : (
          stage && definition?.body != null && <StageCard definition={definition} name={stage + definition.name} />
        )
      }
    />
  );
}
